package server_test

import (
	"os"
	"testing"

	"pgcast/internal/apptest"
)

func TestMain(m *testing.M) { os.Exit(apptest.Main(m)) }

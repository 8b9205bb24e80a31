package tail

import (
	"os"
	"testing"

	"pgcast/internal/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

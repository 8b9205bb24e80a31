//go:build unix

package localpg

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

// fakeInstallation is a folder whose programs only report a version.
func fakeInstallation(t *testing.T, version string) string {
	t.Helper()
	dir := t.TempDir()
	for _, name := range []string{"initdb", "postgres"} {
		script := fmt.Sprintf("#!/bin/sh\necho '%s (PostgreSQL) %s'\n", name, version)
		require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte(script), 0o700))
	}
	return dir
}

// machineWith has the given installations, and a mirror with a tampered archive.
func machineWith(t *testing.T, dirs ...string) source {
	t.Helper()
	t.Setenv(binDirVariable, "")
	mirror := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, "not the release")
	}))
	t.Cleanup(mirror.Close)
	cache := t.TempDir()
	return source{
		installed: func(context.Context) []string { return dirs },
		cacheDir:  func() (string, error) { return cache, nil },
		mirror:    mirror.URL,
	}
}

func TestChoiceOfPrograms(t *testing.T) {
	v15, v17 := fakeInstallation(t, "15.4 (Debian 15.4-1)"), fakeInstallation(t, "17rc1")
	clientOnly := t.TempDir()
	machine := machineWith(t, fakeInstallation(t, "14.9"), v15, clientOnly, v17, fakeInstallation(t, "19.0"))
	choose := func(o Options, major int) string {
		dir, err := findPrograms(t.Context(), o, major, machine)
		require.NoError(t, err)
		return dir
	}

	require.Equal(t, v17, choose(Options{}, noCluster), "the newest supported one")
	require.Equal(t, v15, choose(Options{}, 15), "the one that made the data")
	t.Setenv(binDirVariable, v15)
	require.Equal(t, v15, choose(Options{}, noCluster))
	require.Equal(t, v17, choose(Options{BinDir: v17}, noCluster))

	_, err := findPrograms(t.Context(), Options{}, 17, machine)
	require.ErrorContains(t, err, "made by Postgres 17")
	_, err = findPrograms(t.Context(), Options{BinDir: clientOnly}, noCluster, machine)
	require.ErrorContains(t, err, "folder with initdb and postgres")
}

func TestTamperedDownloadIsRefused(t *testing.T) {
	machine := machineWith(t, fakeInstallation(t, "18.0"))
	var announced string
	_, err := findPrograms(t.Context(), Options{OnDownload: func(version string) { announced = version }}, 16, machine)
	require.Regexp(t, `^16\.`, announced)
	require.ErrorContains(t, err, "SHA-256 mismatch")
	require.ErrorContains(t, err, binDirVariable)
}

package localpg

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"strings"

	embedded "github.com/fergusstrange/embedded-postgres/v2"
)

const (
	oldestMajor = 15
	newestMajor = 18

	binDirVariable = "PGCAST_POSTGRES_BIN"
)

var (
	// installPatterns are where package managers put the server's programs.
	installPatterns = []string{
		"/usr/lib/postgresql/*/bin",                          // Debian, Ubuntu
		"/usr/pgsql-*/bin",                                   // RHEL, Fedora
		"/usr/libexec/postgresql*",                           // Alpine
		"/usr/local/pgsql/bin",                               // built from source
		"/opt/homebrew/opt/postgresql*/bin",                  // Homebrew on Apple silicon
		"/usr/local/opt/postgresql*/bin",                     // Homebrew on Intel
		"/home/linuxbrew/.linuxbrew/opt/postgresql*/bin",     // Homebrew on Linux
		"/Applications/Postgres.app/Contents/Versions/*/bin", // Postgres.app
		`C:\Program Files\PostgreSQL\*\bin`,                  // the Windows installer
	}

	releases = map[int]embedded.PostgresVersion{15: embedded.V15, 16: embedded.V16, 17: embedded.V17, 18: embedded.V18}

	versionOutput = regexp.MustCompile(`\(PostgreSQL\) (\d+)`)
)

// source is where programs come from when the user names no folder.
type source struct {
	installed func(context.Context) []string
	cacheDir  func() (string, error)
	mirror    string // "" means the library's own address
}

// findPrograms returns a folder with the programs of the given major version
// or, for noCluster, of the newest one at hand.
func findPrograms(ctx context.Context, o Options, major int, from source) (string, error) {
	if dir := cmp.Or(o.BinDir, os.Getenv(binDirVariable)); dir != "" {
		return checkNamedDir(ctx, dir, major)
	}
	best, bestMajor := "", 0
	for _, dir := range from.installed(ctx) {
		found, err := programsMajor(ctx, dir)
		if err == nil && found > bestMajor && (major == noCluster || found == major) {
			best, bestMajor = dir, found
		}
	}
	if best != "" {
		return best, nil
	}
	if ctx.Err() != nil {
		return "", context.Cause(ctx)
	}
	major = cmp.Or(major, newestMajor)
	dir, err := from.download(ctx, releases[major], o.OnDownload)
	if err == nil {
		_, err = programsMajor(ctx, dir)
	}
	if err != nil {
		return "", fmt.Errorf("found no installed Postgres %d and could not download it; install it, or set %s to the folder with initdb and postgres: %w", major, binDirVariable, err)
	}
	return dir, nil
}

func checkNamedDir(ctx context.Context, dir string, major int) (string, error) {
	dir, err := filepath.Abs(dir)
	if err != nil {
		return "", err
	}
	found, err := programsMajor(ctx, dir)
	if err != nil {
		return "", fmt.Errorf("%s must name a folder with initdb and postgres: %w", binDirVariable, err)
	}
	if major != noCluster && found != major {
		return "", fmt.Errorf("the data was made by Postgres %d but %s holds Postgres %d; set %s to the programs of %[1]d or choose another data directory", major, dir, found, binDirVariable)
	}
	return dir, nil
}

// programsMajor is the version of the server in dir, if it is one we can use.
func programsMajor(ctx context.Context, dir string) (int, error) {
	if _, err := os.Stat(program(dir, "initdb")); err != nil {
		return 0, err
	}
	postgres := program(dir, "postgres")
	output, err := exec.CommandContext(ctx, postgres, "--version").CombinedOutput()
	match := versionOutput.FindSubmatch(output)
	if err != nil || match == nil {
		return 0, fmt.Errorf("run %s: %w: %s", postgres, cmp.Or(ctx.Err(), err, os.ErrInvalid), strings.TrimSpace(string(output)))
	}
	major, err := strconv.Atoi(string(match[1]))
	if err != nil || !supported(major) {
		return 0, fmt.Errorf("%s is Postgres %s, not %d to %d", postgres, match[1], oldestMajor, newestMajor)
	}
	return major, nil
}

func supported(major int) bool { return major >= oldestMajor && major <= newestMajor }

// installedDirs lists folders that may hold a server, the user's own first.
func installedDirs(ctx context.Context) []string {
	var dirs []string
	if path, err := exec.LookPath("postgres"); err == nil {
		if path, err = filepath.EvalSymlinks(path); err == nil {
			dirs = append(dirs, filepath.Dir(path))
		}
	}
	if output, err := exec.CommandContext(ctx, "pg_config", "--bindir").Output(); err == nil {
		dirs = append(dirs, strings.TrimSpace(string(output)))
	}
	for _, pattern := range installPatterns {
		matches, _ := filepath.Glob(pattern)
		dirs = append(dirs, matches...)
	}
	return dirs
}

// download returns a cached release, fetching it first if need be. The library
// checks the archive against a checksum compiled into it.
func (from source) download(ctx context.Context, version embedded.PostgresVersion, announce func(string)) (string, error) {
	cache, err := from.cacheDir()
	if err != nil {
		return "", err
	}
	if err := makeReachable(cache); err != nil {
		return "", err
	}
	request := embedded.BinaryRequest{Version: version, GOOS: runtime.GOOS, GOARCH: runtime.GOARCH}
	provider := embedded.DownloadProvider{CacheDir: cache, BaseURL: from.mirror, Offline: true}
	installation, err := provider.Acquire(ctx, request)
	if err != nil {
		if announce != nil {
			announce(string(version))
		}
		provider.Offline = false
		if installation, err = provider.Acquire(ctx, request); err != nil {
			return "", err
		}
	}
	// The lease only holds off pruning, which nobody does in our own cache.
	if err := installation.Release(); err != nil {
		return "", err
	}
	// The library unpacks into a folder that only its owner can enter.
	return filepath.Join(installation.Dir, "bin"), makeReachable(filepath.Dir(installation.Dir))
}

func downloadDir() (string, error) {
	if isRoot() {
		return "/var/cache/pgcast", nil
	}
	base, err := os.UserCacheDir()
	return filepath.Join(base, "pgcast", "postgres"), err
}

func program(dir, name string) string {
	if runtime.GOOS == "windows" {
		name += ".exe"
	}
	return filepath.Join(dir, name)
}

package main

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"
	"github.com/stretchr/testify/require"

	"pgcast/cmd/pgcast/diagnose"
	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

var update = flag.Bool("update", false, "rewrite the table in docs/settings.md")

// manual returns the text of each page by its path, with those that match any further patterns.
func manual(t *testing.T, more ...string) map[string]string {
	t.Helper()
	pages := map[string]string{}
	for _, pattern := range append(more, "*.md", "docs/*.md", "examples/*/README.md") {
		paths, err := filepath.Glob(filepath.Join(apptest.Root(), pattern))
		require.NoError(t, err)
		require.NotEmpty(t, paths)
		for _, path := range paths {
			text, err := os.ReadFile(path)
			require.NoError(t, err)
			pages[path] = string(text)
		}
	}
	return pages
}

// Each page's SQL runs from top to bottom on a new installation, and leaves no unsafe function.
// The guides are run by tests of their own.
func TestTheManualsSQLRuns(t *testing.T) {
	t.Parallel()
	blocks, roles := regexp.MustCompile("(?s)```sql\n(.*?)```"), regexp.MustCompile(`(?m)^create role (\w+)`)
	for path, text := range manual(t) {
		if !blocks.MatchString(text) {
			continue
		}
		t.Run(filepath.Base(path), func(t *testing.T) {
			db := pgtest.New(t)
			for _, block := range blocks.FindAllStringSubmatch(text, -1) {
				require.NoError(t, db.Try(block[1]), block[1])
				// Roles outlive the database, and would fail a second run.
				for _, role := range roles.FindAllStringSubmatch(block[1], -1) {
					defer db.Exec(fmt.Sprintf("drop owned by %[1]s; drop role %[1]s", role[1]))
				}
			}
			report := diagnose.Doctor(t.Context(), diagnose.Installation{DatabaseURL: db.URL, Wait: pgtest.Patience})
			definers := slices.IndexFunc(report.Findings, func(f diagnose.Finding) bool { return f.Code == "definers" })
			require.Equal(t, diagnose.OK, report.Findings[definers].Level, report.Findings[definers].Summary)
		})
	}
}

func TestTheManualsLinksLeadSomewhere(t *testing.T) {
	pages := manual(t, "docs/guides/*.md")
	punctuation := regexp.MustCompile(`[^\w -]`)
	for path, text := range pages {
		for _, link := range regexp.MustCompile(`\]\(([^):#]*)(?:#([^)]+))?\)`).FindAllStringSubmatch(text, -1) {
			target := path
			if link[1] != "" {
				target = filepath.Join(filepath.Dir(path), link[1])
			}
			_, err := os.Stat(target)
			require.NoError(t, err, "in %s", path)
			anchors := []string{""}
			for _, heading := range regexp.MustCompile(`(?m)^#+ (.*)$`).FindAllStringSubmatch(pages[target], -1) {
				anchors = append(anchors, strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading[1]), ""), " ", "-"))
			}
			require.Contains(t, anchors, link[2], "%s in %s", link[0], path)
		}
	}
}

func TestTheSettingsPageMatchesTheCode(t *testing.T) {
	const header = "| Variable | Default | Meaning |\n|---|---|---|\n"
	commands := newParser(&commands{}).Model.Children
	table := header
	for _, setting := range commands[slices.IndexFunc(commands, func(n *kong.Node) bool { return n.Name == "serve" })].Flags {
		fallback := ""
		if setting.Default != "" {
			fallback = "`" + setting.Default + "`"
		}
		table += fmt.Sprintf("| `%s` | %s | %s |\n", setting.Envs[0], fallback, strings.ReplaceAll(setting.Help, "*", `\*`))
	}

	path := filepath.Join(apptest.Root(), "docs", "settings.md")
	page := manual(t)[path]
	prose, _, _ := strings.Cut(page, header)
	if *update {
		page = prose + table
		require.NoError(t, os.WriteFile(path, []byte(page), 0o644))
	}
	require.Equal(t, prose+table, page, "run: go test ./cmd/pgcast -run SettingsPage -update")
}

func TestTheSQLReferenceNamesOnlyWhatExists(t *testing.T) {
	t.Parallel()
	existing := pgtest.Value[[]string](pgtest.New(t), `select array(
		select proname::text from pg_proc where pronamespace = 'realtime'::regnamespace
		union select relname from pg_class where relnamespace = 'realtime'::regnamespace)`)
	firstCells := regexp.MustCompile("(?m)^\\| `[^|]+").FindAllString(manual(t)[filepath.Join(apptest.Root(), "docs", "sql.md")], -1)
	names := regexp.MustCompile("`(\\w+)[(`]").FindAllStringSubmatch(strings.Join(firstCells, ""), -1)
	require.NotEmpty(t, names)
	for _, name := range names {
		require.Contains(t, existing, name[1])
	}
}

// The tour is how a contributor finds the code, so its paths must follow a move.
func TestThePathsThatContributorsAreGivenExist(t *testing.T) {
	pages := manual(t)
	text := pages[filepath.Join(apptest.Root(), "docs", "architecture.md")] + pages[filepath.Join(apptest.Root(), "CONTRIBUTING.md")]
	paths := regexp.MustCompile("`(\\w+/[\\w./-]+)`").FindAllStringSubmatch(text, -1)
	require.NotEmpty(t, paths)
	for _, path := range paths {
		_, err := os.Stat(filepath.Join(apptest.Root(), path[1]))
		require.NoError(t, err)
	}
}

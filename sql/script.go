// Package sql installs the realtime schema, or prints its installation as one script.
//
// Both run the same steps: the checks, roles and repairs in setup/, the migrations,
// and then, as the owner and in the order of their names, every file of api/ and grants/.
package sql

import (
	"crypto/sha256"
	"embed"
	"encoding/json"
	"fmt"
	"io/fs"
	"regexp"
	"slices"
	"strings"

	"pgcast/migrations"
)

//go:embed setup api grants
var files embed.FS

const (
	versionTable    = "realtime.pgcast_migrations"
	lockInstall     = "select pg_catalog.pg_advisory_xact_lock(1885823859, 3);\n"
	becomeOwner     = "select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';\n"
	becomeInstaller = "select set_config('role', current_setting('pgcast.installer'), true);\n"
)

// Options say how to install. The zero value suits most databases.
type Options struct {
	Owner string `placeholder:"ROLE" help:"Role that owns the schema, and so can send and write policies: the one that owns your tables. By default whoever installs."`
	Adopt bool   `env:"-" help:"Take over from self-hosted Supabase: rename its realtime schema to realtime_supabase and carry its policies over. Deletes nothing."`

	SubscribersReady bool `env:"-" help:"Go ahead in a database that publishes all of its tables: its logical replicas have been migrated already."`
}

// Script returns the install or upgrade as a single statement, so that it is atomic however it is run.
func Script(options Options) string {
	var script strings.Builder
	script.WriteString(`-- Installs or upgrades pgcast's realtime schema. Safe to repeat.
do $pgcast$
declare
  names constant pg_catalog.text[] := '{role, search_path, lock_timeout}';
  before constant pg_catalog.text[] := array(select pg_catalog.current_setting(name) from pg_catalog.unnest(names) name);
begin
`)
	execute := func(statements string) { fmt.Fprintf(&script, "execute $pgcast_step$\n%s$pgcast_step$;\n", statements) }
	execute(lockInstall + settings(options))
	if options.Adopt {
		execute(concat("setup/adopt_before.sql"))
	}
	execute(preparation())
	// The locks come first: a migration's lock, held while others are awaited, could deadlock with a writer.
	execute(locks())
	execute(repair())
	for _, migration := range migrations.All() {
		fmt.Fprintf(&script, "\nif not exists (select from %s where version_id = %d) then\n", versionTable, migration.Version)
		execute(migration.SQL)
		fmt.Fprintf(&script, "insert into %s (version_id, is_applied) values (%d, true);\nend if;\n\n", versionTable, migration.Version)
	}
	execute(definitions())
	if options.Adopt {
		// The owner may lack rights on what the policies name.
		execute(becomeInstaller + concat("setup/adopt_after.sql"))
	}
	script.WriteString(`
-- The caller's transaction goes on as it was.
perform set_config(name, value, true) from unnest(names, before) setting(name, value);
end $pgcast$;
`)
	// Migration tools, goose among them, would act on the annotations.
	return regexp.MustCompile(`(?m)^-- \+goose .*\n`).ReplaceAllString(script.String(), "")
}

// UninstallScript returns the statement that removes the schema.
func UninstallScript() string {
	return concat("setup/uninstall.sql")
}

// settings passes the arguments of an install to its steps. The search path keeps other roles' objects
// from running as the installer, and the lock timeout keeps an install from holding up senders for long.
func settings(options Options) string {
	// The owner is in hex, so that no name can end the literal or the dollar quotes around it.
	return fmt.Sprintf(`set local search_path = pg_catalog, pg_temp;
set local lock_timeout = '2s';
select set_config('pgcast.installer', current_setting('role'), true), set_config('pgcast.version', '%d', true),
  set_config('pgcast.owner', convert_from(decode('%x', 'hex'), 'UTF8'), true), set_config('pgcast.subscribers_ready', '%t', true);
`, migrations.Latest(), options.Owner, options.SubscribersReady)
}

func preparation() string {
	return concat("setup/subscribers.sql", "setup/prepare.sql", "setup/roles.sql", "setup/auth.sql")
}

func locks() string { return becomeOwner + concat("setup/lock.sql") }

func repair() string {
	statements, _ := json.MarshalIndent(migrations.Statements(), "", "") // Plain fields cannot fail.
	return fmt.Sprintf("select set_config('pgcast.statements', $json$%s$json$, true);\n", statements) + becomeOwner + concat("setup/repair.sql")
}

func definitions() string {
	return fmt.Sprintf("select set_config('pgcast.build', '%s', true), set_config('pgcast.names', '{%s}', true);\n", build(), strings.Join(names(), ",")) +
		becomeOwner + concat("api/*.sql", "grants/*.sql", "setup/convert_triggers.sql", "setup/finish.sql")
}

// build identifies this binary's functions and grants. Line endings do not count, since Git may convert them.
func build() string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(concat("api/*.sql", "grants/*.sql"), "\r", "")))
	return fmt.Sprintf("%x", sum[:8])
}

// names lists the objects of the schema that are pgcast's. The owner may keep objects of their own there too.
func names() []string {
	var all []string
	for _, match := range regexp.MustCompile(`create (?:or replace )?(?:function|view) realtime\.(\w+)`).FindAllStringSubmatch(concat("api/*.sql"), -1) {
		all = append(all, match[1])
	}
	for _, statement := range migrations.Statements() {
		all = append(all, statement.Makes)
	}
	slices.Sort(all)
	return slices.DeleteFunc(slices.Compact(all), func(name string) bool { return name == "" || name == "_recorded_install" })
}

// concat cannot fail: the files are embedded and the patterns constant.
func concat(patterns ...string) string {
	var all []byte
	for _, pattern := range patterns {
		names, _ := fs.Glob(files, pattern)
		for _, name := range names {
			text, _ := files.ReadFile(name)
			all = append(append(all, text...), '\n')
		}
	}
	return string(all)
}

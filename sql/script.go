// Package sql installs the realtime schema, or prints its installation as one script.
//
// Both run the same steps: the checks and roles in setup/, the goose migrations,
// and then, as the owner and in the order of their names, every file of api/ and grants/.
package sql

import (
	"embed"
	"fmt"
	"io/fs"
	"regexp"
	"strings"

	"pgcast/migrations"
)

//go:embed setup api grants
var files embed.FS

const (
	versionTable = "realtime.pgcast_migrations"
	lockInstall  = "select pg_advisory_xact_lock(1885823859, 3);\n"
	becomeOwner  = "select set_config('role', pg_get_userbyid(nspowner), true) from pg_namespace where nspname = 'realtime';\n"
)

// Script returns the install or upgrade as a single statement, so that it is
// atomic however it is run. An empty owner means whoever runs it.
func Script(owner string) string { return script(owner, false) }

// AdoptScript is [Script] for a database that has self-hosted Supabase's realtime schema.
// It renames that schema to realtime_supabase, carries its policies over, and deletes nothing.
func AdoptScript(owner string) string { return script(owner, true) }

func script(owner string, adopt bool) string {
	var script strings.Builder
	script.WriteString(`-- Installs or upgrades pgcast's realtime schema. Safe to repeat.
do $pgcast$
declare
  names constant text[] := array['role', 'search_path', 'lock_timeout'];
  before constant text[] := array(select pg_catalog.current_setting(name) from pg_catalog.unnest(names) name);
begin
`)
	execute := func(statements string) { fmt.Fprintf(&script, "execute $pgcast_step$\n%s$pgcast_step$;\n", statements) }
	execute(lockInstall + settings(owner))
	if adopt {
		execute(concat("setup/adopt_before.sql"))
	}
	execute(preparation())
	for _, migration := range migrations.All() {
		fmt.Fprintf(&script, "\nif not exists (select from %s where version_id = %d) then\n", versionTable, migration.Version)
		execute(migration.SQL)
		fmt.Fprintf(&script, "insert into %s (version_id, is_applied) values (%d, true);\nend if;\n\n", versionTable, migration.Version)
	}
	execute(definitions())
	if adopt {
		// As the installer again: the owner may lack rights on what the policies name.
		script.WriteString("perform set_config('role', before[1], true);\n")
		execute(concat("setup/adopt_after.sql"))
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

// settings passes the arguments of an install to its steps. The lock timeout
// keeps an install that waits for a lock from holding up senders for long.
func settings(owner string) string {
	// Hex, so that no name can end the literal or the dollar quotes around it.
	return fmt.Sprintf(`set local search_path = pg_catalog, pg_temp;
set local lock_timeout = '2s';
select set_config('pgcast.installer', current_setting('role'), true);
select set_config('pgcast.version', '%d', true), set_config('pgcast.owner', convert_from(decode('%x', 'hex'), 'UTF8'), true);
`, migrations.Latest(), owner)
}

func preparation() string {
	return concat("setup/prepare.sql", "setup/roles.sql", "setup/auth.sql")
}

func definitions() string {
	return becomeOwner + concat("setup/lock.sql") + becomeOwner + concat("api/*.sql", "grants/*.sql", "setup/finish.sql")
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

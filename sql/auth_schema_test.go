package sql_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/internal/pgtest"
)

func TestSchemaAuthIsLeftToAnExtensionThatNeedsIt(t *testing.T) {
	t.Parallel()
	db := pgtest.Empty(t)
	db.Exec(`set local allow_system_table_mods = on; alter view pg_available_extensions rename to really_available;
		create view pg_catalog.pg_available_extensions as select 'pg_session_jwt'::name as name`)
	require.False(t, pgtest.Value[bool](db.Install(), "select to_regnamespace('auth') is not null"))
	db.Exec("create schema auth")
	require.True(t, pgtest.Value[bool](db.Install(), "select auth.uid() is null"))
}

// Package migrations holds the goose migrations of the realtime schema: its
// tables, indexes and sequences. A released migration never changes.
package migrations

import "embed"

// Version is the number of the last migration. A bridge serves exactly this
// version, so a change to the functions that it calls needs a migration too.
const Version = 1

// Files has one SQL file per migration, named with its number first.
//
//go:embed *.sql
var Files embed.FS

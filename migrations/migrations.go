// Package migrations holds the goose migrations of the realtime schema: its
// tables, indexes and sequences. A released migration never changes.
package migrations

import (
	"embed"
	"io/fs"

	"github.com/pressly/goose/v3"
)

// Files has one SQL file per migration, named with its number first.
//
//go:embed *.sql
var Files embed.FS

// Migration is one of the Files.
type Migration struct {
	Version int64
	SQL     string
}

// All returns the migrations in order. It cannot fail, since they are embedded.
func All() []Migration {
	names, _ := fs.Glob(Files, "*.sql")
	all := make([]Migration, len(names))
	for i, name := range names {
		text, _ := Files.ReadFile(name)
		version, _ := goose.NumericComponent(name)
		all[i] = Migration{version, string(text)}
	}
	return all
}

// Latest returns the last migration's version. A node serves exactly that version.
func Latest() int64 {
	all := All()
	return all[len(all)-1].Version
}

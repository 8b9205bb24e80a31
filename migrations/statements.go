package migrations

import (
	"regexp"
	"slices"
	"strings"
)

// Statement is one statement of a migration. An install runs it again to put back a relation that was dropped.
type Statement struct {
	Version int64  `json:"version"`
	SQL     string `json:"sql"`
	// Target is the first relation of schema realtime that it names.
	Target string `json:"target"`
	// Makes is the table, sequence or index that it creates, if any.
	Makes string `json:"makes,omitempty"`
}

var (
	// A statement ends with a line that ends in a semicolon, unless goose's annotations enclose it.
	statementPattern = regexp.MustCompile(`(?ms)^-- \+goose StatementBegin\n(.*?);\n-- \+goose StatementEnd$|^([a-z].*?);$`)
	targetPattern    = regexp.MustCompile(`\brealtime\.(\w+)`)
	makesPattern     = regexp.MustCompile(`^create (?:unlogged |unique )?(?:table|sequence|index) (?:realtime\.)?(\w+)`)
)

// Statements returns, in order, the statements of all migrations that concern a relation which no later one drops.
func Statements() []Statement {
	var all []Statement
	for _, migration := range All() {
		for _, match := range statementPattern.FindAllStringSubmatch(migration.SQL, -1) {
			text := match[1] + match[2]
			target := targetPattern.FindStringSubmatch(text)
			if target == nil {
				continue
			}
			if strings.HasPrefix(text, "drop ") {
				all = slices.DeleteFunc(all, func(s Statement) bool { return s.Target == target[1] || s.Makes == target[1] })
				continue
			}
			statement := Statement{Version: migration.Version, SQL: text, Target: target[1]}
			if makes := makesPattern.FindStringSubmatch(text); makes != nil {
				statement.Makes = makes[1]
			}
			all = append(all, statement)
		}
	}
	return all
}

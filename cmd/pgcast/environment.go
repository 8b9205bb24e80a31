package main

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

// fileSyntax matches quotes and comments, which a shell removes but Docker's --env-file keeps as part of
// the value. They get a warning, since a secret that has them would only seem to be wrong.
var fileSyntax = regexp.MustCompile(`^".*"$|^'.*'$|\s#`)

// tidyEnvironment drops the white space that editors leave in environment
// files, and points out variables that are probably typing errors.
func tidyEnvironment(model *kong.Application) {
	known := []string{"PGCAST_POSTGRES_BIN"}
	// Quotes have a meaning in the name of a NOTIFY channel, and are removed from a URL.
	mayBeQuoted := []string{"PGCAST_FORWARD"}
	_ = kong.Visit(model, func(node kong.Visitable, next kong.Next) error {
		if flag, ok := node.(*kong.Flag); ok {
			known = append(known, flag.Envs...)
			if isURLFlag(flag) {
				mayBeQuoted = append(mayBeQuoted, flag.Envs...)
			}
		}
		return next(nil)
	})
	for _, variable := range os.Environ() {
		name, value, _ := strings.Cut(variable, "=")
		switch value = strings.TrimSpace(value); {
		case !slices.Contains(known, name):
			if isTypo(name) {
				fmt.Fprintf(os.Stderr, "pgcast: %s is not a setting, and is ignored\n", name)
			}
		case value == "":
			_ = os.Unsetenv(name)
		default:
			if !slices.Contains(mayBeQuoted, name) && fileSyntax.MatchString(value) {
				fmt.Fprintf(os.Stderr, "pgcast: %s has quotes around it or a # comment, which count as part of its value\n", name)
			}
			_ = os.Setenv(name, value)
		}
	}
}

// isTypo leaves out what Kubernetes sets for a service named pgcast.
func isTypo(name string) bool {
	return strings.HasPrefix(name, "PGCAST_") && !strings.HasPrefix(name, "PGCAST_PORT") && !strings.HasPrefix(name, "PGCAST_SERVICE_")
}

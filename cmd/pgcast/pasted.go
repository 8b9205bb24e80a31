package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/alecthomas/kong"
)

var (
	// leadIn is what comes along when a URL is copied from a settings file or a provider's console.
	leadIn = regexp.MustCompile(`^\x{FEFF}?\s*(?:psql\s+|(?:export\s+)?[A-Z][A-Z0-9_]*\s*(?:=\s*|:\s+))?`)
	// quotedValue allows the punctuation or the comment that may follow the closing quote.
	quotedValue = regexp.MustCompile("^(?:\"(.*)\"|'(.*)'|`(.*)`|“(.*)”|‘(.*)’|<(.*)>)[;,]?(?:\\s+#.*)?$")
	// commentedURL does not match keywords and values, where a quoted password may have a # after a space.
	commentedURL = regexp.MustCompile(`^(\S+://\S+)\s+#.*$`)
	// credentials matches from a URL's user name to the last @, and a password among keywords and values.
	credentials = regexp.MustCompile(`(://)(?s:.*)@|(?i)(password\s*=)(?s:.*)`)
)

// isURLFlag reports whether a setting holds a URL, of which quotes can never be a part.
func isURLFlag(flag *kong.Flag) bool {
	return strings.HasSuffix(flag.Name, "-url") || slices.Contains([]string{"oidc-issuer", "addr", "metrics-addr"}, flag.Name)
}

// unwrapURLs cleans every URL setting of the command, whether a flag or a variable gave it.
func unwrapURLs(command *kong.Context) {
	for _, flag := range command.Flags() {
		if isURLFlag(flag) {
			flag.Target.SetString(unwrapURL(flag.Target.String()))
		}
	}
}

// unwrapURL removes what a shell would have removed, and Docker's --env-file or a web form keeps.
func unwrapURL(text string) string {
	for {
		bare := strings.TrimSpace(leadIn.ReplaceAllString(text, ""))
		bare = commentedURL.ReplaceAllString(quotedValue.ReplaceAllString(bare, "$1$2$3$4$5$6"), "$1")
		if bare == text {
			return text
		}
		text = bare
	}
}

// withoutCredentials is for errors about the command line, which quote the argument that was not understood.
func withoutCredentials(message string) string {
	return credentials.ReplaceAllString(message, "$1$2…")
}

package database

import (
	"errors"
	"net/url"
	"regexp"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

var (
	// urlScheme also matches the spellings of frameworks, such as jdbc:postgresql:// and postgresql+asyncpg://.
	urlScheme = regexp.MustCompile(`(?i)^(?:jdbc:)?postgres(?:ql)?(?:\+\w+)?://`)
	// pathOrQuery finds the end of a URL's credentials and hosts. A ? that no key follows may be part of a password.
	pathOrQuery = regexp.MustCompile(`/|\?\w+=|$`)
	// credentialParameter is a query parameter that may have an @ in its value.
	credentialParameter = regexp.MustCompile(`[?&](?:user|password|host|options|(?:fallback_)?application_name|ssl\w+)=[^&]*`)
	// keywordValues is libpq's other form: host=db user=app password='a b'.
	keywordValues = regexp.MustCompile(`^(?:[a-z_][a-zA-Z0-9_.]*\s*=\s*(?:'(?:[^'\\]|\\.)*'|(?:[^\s'\\]|\\.)*)\s*)+$`)
	// addressKeyword must be among them, or the string is more likely something else, such as a line of a settings file.
	addressKeyword = regexp.MustCompile(`(?:^|\s)(?:host|hostaddr|port|dbname|user|service)\s*=`)
)

// parse returns errors that quote no part of the string.
func parse(text string) (*pgxpool.Config, error) {
	text, err := standardForm(text)
	if err != nil {
		return nil, err
	}
	config, err := pgxpool.ParseConfig(text)
	if err == nil {
		if implied := impliedParameters(&config.ConnConfig.Config); implied != nil {
			config, err = pgxpool.ParseConfig(withParameters(text, implied))
		}
	}
	if err != nil {
		// pgx's error quotes the string, and cannot always find the password in a broken one. Only its own words are kept.
		message := err.Error()
		problem, _, _ := strings.Cut(message[strings.LastIndex(message, "`: ")+3:], " (")
		return nil, errors.New(problem)
	}
	return config, errors.Join(checkNames(&config.ConnConfig.Config), applyParameters(config))
}

// withParameters adds to a string in standard form. Of two values for a keyword, the later one counts.
func withParameters(text string, pairs [][2]string) string {
	for _, pair := range pairs {
		if urlScheme.MatchString(text) {
			// The string has a query already, since the pairs follow from its parameters.
			text += "&" + pair[0] + "=" + url.QueryEscape(pair[1])
		} else {
			text += " " + pair[0] + "=" + pair[1]
		}
	}
	return text
}

// standardForm returns a connection string in a form that pgx reads as it was meant. pgx takes
// whatever is not a URL for keywords and values, and a misread string is dangerous: its password
// becomes the name of a host, database or setting, which is logged and sent to the default server.
func standardForm(text string) (string, error) {
	scheme := urlScheme.FindString(text)
	switch {
	case scheme == "" && keywordValues.MatchString(text) && addressKeyword.MatchString(text):
		return text, nil
	case scheme == "":
		return "", errors.New("it does not start with postgres://")
	case strings.ContainsAny(text, "\r\n"):
		return "", errors.New("it has more than one line")
	}
	text = text[len(scheme):]
	hostsStart := strings.LastIndex(text[:pathOrQuery.FindStringIndex(text)[0]], "@") + 1
	if strings.Contains(credentialParameter.ReplaceAllString(text[hostsStart:], ""), "@") {
		return "", errors.New("it has an @ after its host, as when a password has a / in it")
	}
	// pgx ends the credentials at the first @, so every other one is escaped.
	escape := strings.NewReplacer("@", "%40").Replace
	if hostsStart == 0 {
		return "postgres://" + escape(text), nil
	}
	return "postgres://" + escape(text[:hostsStart-1]) + "@" + escape(text[hostsStart:]), nil
}

// checkNames refuses a host or a database whose name is evidently more of a connection string,
// as in host=db;password=secret or dbname=postgres://user:secret@db.
func checkNames(config *pgconn.Config) error {
	names := hostsOf(config)
	isNetworkHostWithMore := func(host string) bool { return !strings.HasPrefix(host, "/") && strings.ContainsAny(host, ";=/&") }
	hasCredentials := func(name string) bool {
		return strings.Contains(name, "://") || strings.Contains(strings.ToLower(name), "password=")
	}
	if slices.ContainsFunc(names, isNetworkHostWithMore) || slices.ContainsFunc(append(names, config.Database, config.User), hasCredentials) {
		return errors.New("its host, user or database has other settings in its name")
	}
	return nil
}

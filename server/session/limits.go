package session

import (
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"pgcast/bridge"
)

// Limits that are not settings.
const (
	MaxJSONDepth          = 128
	MaxPresenceStateBytes = 64 << 10
	MaxReplayMessages     = 1000
	DefaultReplayMessages = 25
	MaxPersistSeconds     = 259_200

	// databaseTimeout is below the 10 s after which clients give up on a reply.
	databaseTimeout = 8 * time.Second
	// maxStoredExponent is above any float's. Larger ones let a few bytes cost every node's reader megabytes.
	maxStoredExponent = 400
	// maxParkedBytes bounds the unstored messages that wait while a join's rights are checked again.
	maxParkedBytes = 4 << 20
)

// Config is the policy for clients.
type Config struct {
	PrivateOnly       bool          `help:"Refuse public topics."`
	MaxTopics         int           `default:"1000" help:"Topics that one socket may have joined."`
	JoinsPerSecond    int           `default:"100" help:"Joins and token changes a second on one socket. A burst may be twice the topic limit."`
	MessagesPerSecond int           `default:"1000" help:"Broadcasts and presence updates a second from one socket. A burst may be twice that."`
	RecheckInterval   time.Duration `default:"5m" help:"Longest time between checks of a private join's rights."`
}

func (c Config) validate() error {
	if c.MaxTopics < 1 || c.JoinsPerSecond < 1 || c.MessagesPerSecond < 1 || c.RecheckInterval <= 0 {
		return errors.New("PGCAST_MAX_TOPICS, PGCAST_JOINS_PER_SECOND, PGCAST_MESSAGES_PER_SECOND and PGCAST_RECHECK_INTERVAL must be above 0")
	}
	return nil
}

// checkName accepts what Postgres can store and index.
func checkName(kind, name string) error {
	switch {
	case len(name) > bridge.MaxNameBytes:
		return Invalid("The %s is over %d bytes", kind, bridge.MaxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsRune(name, 0):
		return Invalid("The %s must be UTF-8 text with no NUL", kind)
	default:
		return nil
	}
}

// CheckJSON must pass before text is parsed or relayed. what names it for the error.
func CheckJSON(what string, text []byte) error {
	switch depth, _, _ := measureJSON(text); {
	case depth > MaxJSONDepth:
		return Invalid("The %s is nested more than %d levels deep", what, MaxJSONDepth)
	case !utf8.Valid(text):
		return Invalid("The %s is not valid UTF-8", what)
	case !gjson.ValidBytes(text):
		return Invalid("The %s is not valid JSON", what)
	default:
		return nil
	}
}

// measureJSON returns how deeply text nests, its longest exponent, and a bound on its
// size when printed by Postgres, which adds spaces and writes 1e100000 out in full.
func measureJSON(text []byte) (deepest, maxExponent, printed int) {
	depth := 0
	printed = len(text)
	for i := 0; i < len(text); i++ {
		switch text[i] {
		case '"':
			for i++; i < len(text) && text[i] != '"'; i++ {
				if text[i] == '\\' {
					i++
				}
			}
		case '[', '{':
			depth++
			deepest = max(deepest, depth)
		case ']', '}':
			depth--
		case ',', ':':
			printed++
		case 'e', 'E':
			exponent := 0
			for ; i+1 < len(text) && strings.IndexByte("+-0123456789", text[i+1]) >= 0; i++ {
				exponent = min(10*exponent+max(int(text[i+1])-'0', 0), bridge.MaxPayloadBytes)
			}
			printed += exponent
			maxExponent = max(maxExponent, exponent)
		}
	}
	return deepest, maxExponent, printed
}

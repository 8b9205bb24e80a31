package session

import (
	"bytes"
	"strings"
	"unicode/utf8"

	"github.com/segmentio/encoding/json"

	"pgcast/bridge"
)

// CheckJSON must pass before text is relayed or stored. what names the text in the error.
// It uses segmentio's validator, which is many times faster than the standard library's on long strings.
func CheckJSON(what string, text []byte) error {
	switch {
	case tooDeep(text): // First, since the validator recurses without a limit.
		return Invalid("The %s is nested more than %d levels deep", what, maxJSONDepth)
	case !utf8.Valid(text):
		return Invalid("The %s is not valid UTF-8", what)
	case !json.Valid(text):
		return Invalid("The %s is not valid JSON", what)
	default:
		return nil
	}
}

// tooDeep counts brackets first, which is many times faster than following them.
func tooDeep(text []byte) bool {
	if bytes.Count(text, []byte("["))+bytes.Count(text, []byte("{")) <= maxJSONDepth {
		return false
	}
	depth, _, _ := measureJSON(text)
	return depth > maxJSONDepth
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

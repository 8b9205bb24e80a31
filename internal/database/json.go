package database

import (
	"bytes"
	"strconv"
	"unicode/utf16"
	"unicode/utf8"
)

const unicodeEscapeBytes = len(`\u0000`)

// JSONText returns valid JSON in a form that jsonb accepts in a database of any encoding: with
// characters beyond ASCII written as themselves. As \u escapes, Postgres would have to convert them.
func JSONText(text []byte) string {
	if !bytes.Contains(text, []byte(`\u`)) {
		return string(text)
	}
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		r, length := unicodeEscapeAt(text), unicodeEscapeBytes
		if utf16.IsSurrogate(r) {
			if pair := utf16.DecodeRune(r, unicodeEscapeAt(text[length:])); pair != utf8.RuneError {
				r, length = pair, 2*length
			}
		}
		switch {
		case r >= utf8.RuneSelf && !utf16.IsSurrogate(r): // Half of a pair stays as it is, for Postgres to refuse.
			out, text = utf8.AppendRune(out, r), text[length:]
		case text[0] == '\\' && len(text) > 1: // The second byte may be a backslash, which starts no escape.
			out, text = append(out, text[:2]...), text[2:]
		default:
			out, text = append(out, text[0]), text[1:]
		}
	}
	return string(out)
}

// unicodeEscapeAt returns the code of the \u escape that text starts with, or 0.
func unicodeEscapeAt(text []byte) rune {
	if len(text) < unicodeEscapeBytes || text[0] != '\\' || text[1] != 'u' {
		return 0
	}
	code, _ := strconv.ParseUint(string(text[2:unicodeEscapeBytes]), 16, 16)
	return rune(code)
}

package database

import (
	"bytes"
	"fmt"
	"regexp"
	"strconv"
	"unicode/utf8"

	"golang.org/x/text/encoding/charmap"
)

// singleByteEncodings are the server encodings, by Postgres's names, that the node converts itself.
var singleByteEncodings = map[string]*charmap.Charmap{
	"LATIN1": charmap.ISO8859_1, "LATIN2": charmap.ISO8859_2, "LATIN3": charmap.ISO8859_3, "LATIN4": charmap.ISO8859_4,
	"LATIN5": charmap.ISO8859_9, "LATIN6": charmap.ISO8859_10, "LATIN7": charmap.ISO8859_13, "LATIN8": charmap.ISO8859_14,
	"LATIN9": charmap.ISO8859_15, "LATIN10": charmap.ISO8859_16,
	"ISO_8859_5": charmap.ISO8859_5, "ISO_8859_6": charmap.ISO8859_6, "ISO_8859_7": charmap.ISO8859_7, "ISO_8859_8": charmap.ISO8859_8,
	"KOI8R": charmap.KOI8R, "WIN866": charmap.CodePage866, "WIN874": charmap.Windows874,
	"WIN1250": charmap.Windows1250, "WIN1251": charmap.Windows1251, "WIN1252": charmap.Windows1252,
	"WIN1253": charmap.Windows1253, "WIN1254": charmap.Windows1254, "WIN1255": charmap.Windows1255,
	"WIN1256": charmap.Windows1256, "WIN1257": charmap.Windows1257, "WIN1258": charmap.Windows1258,
}

// A charset converts between UTF-8 and a single-byte encoding. Unlike Postgres's own conversion it
// never fails, and unlike a replacement character it never makes two different texts equal:
//
//   - A byte that the encoding leaves undefined is given a character of its own.
//   - A character that the encoding lacks is stored as an escape: DEL, "u", its code in hex and ";".
//     That needs no quoting in JSON or in an array. Text that already looks like an escape is told
//     apart by doubling the DELs before it, so only an odd number of them makes an escape.
type charset struct {
	runes [256]rune
	bytes map[rune]byte
}

const escapeByte = 0x7f

// escapeBody is what follows the DELs of an escape. A code has one spelling only.
var escapeBody = regexp.MustCompile(`^u([1-9a-f][0-9a-f]{1,5});`)

// newCharset returns nil for an encoding that is not single-byte.
func newCharset(encoding string) *charset {
	table := singleByteEncodings[encoding]
	if table == nil {
		return nil
	}
	c := &charset{bytes: map[rune]byte{}}
	for b := range 256 {
		r := table.DecodeByte(byte(b))
		if r == utf8.RuneError && b < 0xa0 {
			r = rune(b) // The control character with the same code, as browsers have it.
		} else if r == utf8.RuneError {
			r = 0xf700 + rune(b) // A private-use character.
		}
		c.runes[b], c.bytes[r] = r, byte(b)
	}
	return c
}

// escapeAt reads the body of an escape from the start of text. Its length is 0 if there is none.
func (c *charset) escapeAt(text []byte) (r rune, length int) {
	match := escapeBody.FindSubmatch(text)
	if match == nil {
		return 0, 0
	}
	code, _ := strconv.ParseInt(string(match[1]), 16, 32)
	if _, native := c.bytes[rune(code)]; native || !utf8.ValidRune(rune(code)) {
		return 0, 0
	}
	return rune(code), len(match[0])
}

// cutEscapeBytes splits off the DELs that text starts with.
func cutEscapeBytes(text []byte) (run, rest []byte) {
	rest = bytes.TrimLeft(text, string(rune(escapeByte)))
	return text[:len(text)-len(rest)], rest
}

// encode converts from UTF-8. Bytes that are not valid UTF-8 become NULs, which Postgres refuses just as it would them.
func (c *charset) encode(text []byte) []byte {
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		if text[0] < escapeByte {
			out, text = append(out, text[0]), text[1:]
			continue
		}
		run, rest := cutEscapeBytes(text)
		out = append(out, run...)
		r, size := utf8.DecodeRune(rest)
		switch b, native := c.bytes[r]; {
		case size == 0:
		case r == utf8.RuneError && size == 1:
			out = append(out, 0)
		case !native:
			out = fmt.Appendf(append(out, run...), "%cu%x;", escapeByte, r)
		default:
			if _, length := c.escapeAt(rest); length > 0 {
				out = append(out, run...)
			}
			out = append(out, b)
		}
		text = rest[size:]
	}
	return out
}

// decode is the inverse of encode.
func (c *charset) decode(text []byte) []byte {
	out := make([]byte, 0, len(text))
	for len(text) > 0 {
		if text[0] != escapeByte {
			out, text = utf8.AppendRune(out, c.runes[text[0]]), text[1:]
			continue
		}
		run, rest := cutEscapeBytes(text)
		switch r, length := c.escapeAt(rest); {
		case length == 0:
			out, text = append(out, run...), rest
		case len(run)%2 == 0:
			out, text = append(out, run[:len(run)/2]...), rest
		default:
			out, text = utf8.AppendRune(append(out, run[:len(run)/2]...), r), rest[length:]
		}
	}
	return out
}

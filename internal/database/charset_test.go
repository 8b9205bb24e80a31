package database

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// trickyText joins pieces that could be mistaken for parts of an escape.
func trickyText(pieces ...string) *rapid.Generator[string] {
	pieces = append(pieces, "\x7f", "\x7f", "u5f20;", "u", "5f20", ";", "ue9;", "u05f20;", "ud800;", "uffffff;", "a")
	return rapid.Map(rapid.SliceOf(rapid.SampledFrom(pieces)), func(parts []string) string { return strings.Join(parts, "") })
}

func TestConversionIsOneToOneInBothDirections(t *testing.T) {
	for _, encoding := range []string{"LATIN1", "WIN1252", "ISO_8859_8"} {
		c := newCharset(encoding)
		rapid.Check(t, func(t *rapid.T) {
			text := rapid.OneOf(trickyText("张", "é", "€", "\u0081", "\uf7a1", "\ufffd", "😀"), rapid.String()).Draw(t, "text")
			require.Equal(t, text, string(c.decode(c.encode([]byte(text)))))

			stored := trickyText("\x81", "\xe9", "\xa1", "\xff").Draw(t, "stored")
			require.True(t, utf8.Valid(c.decode([]byte(stored))))
			require.Equal(t, stored, string(c.encode(c.decode([]byte(stored)))))
		})
	}
}

func TestJSONTextKeepsTheValue(t *testing.T) {
	require.Equal(t, "\"é😀 \\\\u00e9 \\u0022 \\ud83d\"", JSONText([]byte(`"\u00e9\uD83D\ude00 \\u00e9 \u0022 \ud83d"`)))
	rapid.Check(t, func(t *rapid.T) {
		text := `"` + trickyText(`\\`, `\"`, `\u00e9`, `\ud83d`, `\ude00`, `\u005c`, `\ufffd`, "u00e9").Draw(t, "text") + `"`
		var before, after string
		require.NoError(t, json.Unmarshal([]byte(text), &before))
		require.NoError(t, json.Unmarshal([]byte(JSONText([]byte(text))), &after))
		require.Equal(t, before, after)
	})
}

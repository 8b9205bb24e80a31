package columnar

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func TestRowsHaveTheValuesOfTheirColumns(t *testing.T) {
	text := rapid.StringOf(rapid.SampledFrom([]rune(`"\,:[]{} aé`)))
	value := rapid.OneOf(text.AsAny(), rapid.Int().AsAny(), rapid.Just[any](nil),
		rapid.SliceOf(text).AsAny(), rapid.MapOfN(text, rapid.SliceOfN(text, 0, 2), 0, 2).AsAny())
	rapid.Check(t, func(t *rapid.T) {
		encode := func(value any) string {
			encoded, err := json.Marshal(value)
			require.NoError(t, err)
			return string(encoded)
		}
		rows := make([]map[string]any, rapid.IntRange(0, 3).Draw(t, "rows"))
		for i := range rows {
			rows[i] = map[string]any{}
		}
		var members []string
		for _, name := range rapid.SliceOfNDistinct(text, 1, 3, rapid.ID).Draw(t, "names") {
			var values []string
			for _, row := range rows {
				row[name] = value.Draw(t, "value")
				values = append(values, encode(row[name]))
			}
			members = append(members, encode(name)+":["+strings.Join(values, ", ")+"]")
		}

		wantHead := `{"table":` + encode(`,"columns":{`) + `,"key":["id","columns"]`
		head, columns := Cut(wantHead + `,"columns":{` + strings.Join(members, ",") + "}}")
		require.Equal(t, wantHead, head)
		require.Len(t, columns, len(members))
		require.Len(t, columns[0].Values, len(rows))
		for i, row := range Rows(columns) {
			require.JSONEq(t, encode(rows[i]), string(row))
		}
	})
}

package admin

import (
	"net/http"
	"net/url"
	"os"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
	"pgcast/internal/pgtest"
)

func TestMain(m *testing.M) { os.Exit(apptest.Main(m)) }

// api is a node's admin API, with the secret key.
type api struct {
	*apptest.Node
	t *testing.T
}

// start runs the node as it should run in production: with a login that has only pgcast_bridge.
func start(t *testing.T, settings ...string) (*pgtest.DB, api) {
	t.Helper()
	t.Parallel()
	db := pgtest.New(t)
	return db, api{apptest.Serve(t, db.As(db.NewRole("bridge", "in role pgcast_bridge")), settings...), t}
}

func (a api) expect(status int, method, path, body string) gjson.Result {
	a.t.Helper()
	response := a.Request(method, "/admin/api"+path, body, "Authorization", "Bearer "+apptest.SecretKey)
	require.Equal(a.t, status, response.Status, "%s %s: %s", method, path, response.Body)
	return gjson.Parse(response.Body)
}

func (a api) get(path string) gjson.Result {
	a.t.Helper()
	return a.expect(http.StatusOK, http.MethodGet, path, "")
}

// all follows a list to its end, and returns one field of every item.
func (a api) all(path, field string) (values []string) {
	a.t.Helper()
	for cursor := ""; ; {
		page := a.get(path + "&cursor=" + url.QueryEscape(cursor))
		for _, item := range page.Get("items").Array() {
			values = append(values, item.Get(field).String())
		}
		if cursor = page.Get("next").String(); cursor == "" {
			return values
		}
	}
}

package admin

import (
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/labstack/echo/v4"
	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"
	"go.yaml.in/yaml/v3"

	"pgcast/internal/apptest"
)

func described(t *testing.T) gjson.Result {
	var document map[string]any
	require.NoError(t, yaml.Unmarshal(openAPI, &document))
	return gjson.ParseBytes(line(document))
}

func keys(object gjson.Result) []string { return slices.Collect(maps.Keys(object.Map())) }

// requireShape compares an object's fields with a schema's.
func requireShape(t *testing.T, schema string, value gjson.Result) {
	t.Helper()
	require.ElementsMatch(t, keys(described(t).Get("components.schemas."+schema+".properties")), keys(value), schema)
}

func apiRoutes() (routes []*echo.Route) {
	e := echo.New()
	new(Handler).Register(e)
	return slices.DeleteFunc(e.Routes(), func(r *echo.Route) bool { return !strings.HasPrefix(r.Path, "/admin/api/") })
}

var pathParam = regexp.MustCompile(`:(\w+)`)

func TestDescriptionMatchesTheRoutes(t *testing.T) {
	document := described(t)
	paths := document.Get("paths").Map()
	var documented, served []string
	for path, item := range paths {
		for _, method := range keys(item) {
			if method != "parameters" {
				documented = append(documented, strings.ToUpper(method)+" /admin/api"+path)
			}
		}
	}
	for _, route := range apiRoutes() {
		served = append(served, route.Method+" "+pathParam.ReplaceAllString(route.Path, "{$1}"))
	}
	require.ElementsMatch(t, served, documented)

	for _, op := range operations {
		item := paths[pathParam.ReplaceAllString(op.path, "{$1}")]
		method := item.Get(strings.ToLower(op.method))
		body := method.Get("requestBody.content.application/json.schema")
		all, required := keys(body.Get("properties")), []string{}
		for _, name := range body.Get("required").Array() {
			required = append(required, name.Str)
		}
		for _, parameter := range append(item.Get("parameters").Array(), method.Get("parameters").Array()...) {
			if all = append(all, parameter.Get("name").Str); parameter.Get("required").Bool() {
				required = append(required, parameter.Get("name").Str)
			}
		}
		var takes, needs []string
		for name, field := range fieldsOf(op.input) {
			if takes = append(takes, name); field.required {
				needs = append(needs, name)
			}
		}
		require.ElementsMatch(t, takes, all, op.path)
		require.ElementsMatch(t, needs, required, op.path)
		require.Contains(t, keys(method.Get("responses")), strconv.Itoa(max(op.status, http.StatusOK)), op.path)
	}
	for _, ref := range regexp.MustCompile(`"#/([^"]+)"`).FindAllStringSubmatch(string(openAPI), -1) {
		require.True(t, document.Get(strings.ReplaceAll(ref[1], "/", ".")).Exists(), ref[0])
	}
}

func TestEveryRouteNeedsAnAdministrator(t *testing.T) {
	_, a := start(t, "PGCAST_ALLOWED_ORIGINS=https://app.example.com")
	for _, route := range apiRoutes() {
		path := pathParam.ReplaceAllString(route.Path, "1")
		if path == "/admin/api/openapi.yaml" {
			require.Equal(t, string(openAPI), a.Request(route.Method, path, "").Body)
			continue
		} else if path == "/admin/api/inspector/socket" {
			continue // TestInspectorSocketNeedsAnAdministrator has it.
		}
		for credential, status := range map[string]int{
			"": 401, "sb_secret_wrong": 401, apptest.PublishableKey: 403, apptest.Token(t, "ada"): 403,
			apptest.Token(t, "", apptest.Object{"role": "service_role", "exp": 1}): 401,
		} {
			require.Equal(t, status, a.Request(route.Method, path, "", "Authorization", credential).Status, path)
		}
		require.Equal(t, 401, a.Request(route.Method, path+"?apikey="+apptest.SecretKey, "").Status, path)
	}

	own := a.Request("GET", "/admin/api/status", "", "Apikey", apptest.Token(t, "", apptest.Object{"role": "service_role"}), "Origin", a.URL)
	require.Equal(t, 200, own.Status, own.Body)
	require.Empty(t, own.Header.Get("Access-Control-Allow-Origin"))
	page := a.Request("GET", "/admin", "")
	require.Contains(t, page.Body, "<title>pgcast</title>")
	require.Contains(t, page.Header.Get("Content-Security-Policy"), "default-src 'none'")
	require.Equal(t, 404, a.Request("GET", "/debug/pprof/", "").Status)
	require.Equal(t, 404, a.Request("GET", "/metrics", "").Status)
}

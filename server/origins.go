package server

import (
	"fmt"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/labstack/echo/v4"
	"github.com/labstack/echo/v4/middleware"

	"pgcast/internal/metrics"
)

// guardOrigins refuses browsers on pages that are not listed, and answers CORS for the rest.
// CORS alone would not do: it does not apply to WebSockets.
func guardOrigins(listed []string, counts *metrics.Node) (echo.MiddlewareFunc, error) {
	var patterns []string
	for _, origin := range listed {
		pattern := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(origin)), "/")
		scheme, host, _ := strings.Cut(pattern, "://")
		switch {
		case pattern == "":
		case pattern == "*":
			return guardOrigins(nil, counts)
		case scheme == "" || host == "" || strings.Contains(host, "/"):
			return nil, fmt.Errorf("PGCAST_ALLOWED_ORIGINS: %q is not an origin like https://app.example.com or https://*.example.com", origin)
		default:
			// Browsers leave out a scheme's own port. Only * is special.
			pattern = strings.TrimSuffix(pattern, map[string]string{"http": ":80", "https": ":443"}[scheme])
			patterns = append(patterns, strings.NewReplacer("[", `\[`, "?", `\?`, `\`, `\\`).Replace(pattern))
		}
	}
	allowed := func(origin string) bool {
		return origin == "" || patterns == nil || slices.ContainsFunc(patterns, func(pattern string) bool {
			matched, _ := path.Match(pattern, strings.ToLower(origin))
			return matched
		})
	}

	cors := middleware.CORSWithConfig(middleware.CORSConfig{
		AllowMethods: []string{http.MethodGet, http.MethodPost},
		MaxAge:       7200,
	})
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if !allowed(c.Request().Header.Get(echo.HeaderOrigin)) {
				counts.Refused("OriginNotAllowed")
				return c.JSON(http.StatusForbidden, echo.Map{"error": "This origin is not in PGCAST_ALLOWED_ORIGINS"})
			}
			if c.IsWebSocket() {
				return next(c)
			}
			return cors(next)(c)
		}
	}, nil
}

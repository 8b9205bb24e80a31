// Package admin serves the dashboard and the REST API behind it.
//
// Each operation of the API checks the types of its fields, and then runs one
// statement on the SQL package, which has the rules. openapi.yaml describes them all.
package admin

import (
	"embed"
	"errors"
	"log/slog"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"pgcast/internal/database"
	"pgcast/server/auth"
	"pgcast/server/session"
	"pgcast/server/socket"
)

const (
	prefix = "/admin"

	// Trusted Types with no policy make every way of turning text into markup throw.
	contentSecurityPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
		"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
)

var (
	//go:embed web
	files embed.FS
	//go:embed openapi.yaml
	openAPI []byte

	errNotAdmin = &problem{Status: http.StatusForbidden, Code: "NotAdmin", Text: "The admin API needs the secret key or a service_role token"}
)

// Handler serves everything under /admin.
type Handler struct {
	pool      *database.Pool
	sessions  *session.Manager
	inspector *inspector
	log       *slog.Logger
}

// NewHandler returns a handler that runs its statements through pool.
func NewHandler(pool *database.Pool, explainer Explainer, sessions *session.Manager, sockets *socket.Group, tokens auth.Config, log *slog.Logger) (*Handler, error) {
	inspector, err := newInspector(sessions, sockets, explainer, tokens)
	if err != nil {
		return nil, err
	}
	return &Handler{pool: pool, sessions: sessions, inspector: inspector, log: log}, nil
}

// Serves reports whether a path is this package's.
func Serves(path string) bool { return path == prefix || strings.HasPrefix(path, prefix+"/") }

// Register adds the routes.
func (h *Handler) Register(e *echo.Echo) {
	e.GET(prefix, func(c echo.Context) error { return c.Redirect(http.StatusFound, "admin/") })
	e.GET(prefix+"/*", echo.StaticDirectoryHandler(echo.MustSubFS(files, "web"), false), protect)

	const api = prefix + "/api"
	e.GET(api+"/openapi.yaml", func(c echo.Context) error { return c.Blob(http.StatusOK, "application/yaml", openAPI) }, protect)
	for _, op := range operations {
		e.Add(op.method, api+op.path, h.forAdmins(h.perform(op)), protect)
	}
	e.GET(api+"/inspector/roles", h.forAdmins(h.inspector.roles), protect)
	e.POST(api+"/inspector/watch", h.forAdmins(h.inspector.watch), protect)
	e.GET(api+"/inspector/socket", h.inspector.watchSocket, protect)
	e.POST(api+"/inspector/explain", h.forAdmins(h.inspector.explain), protect)
	e.POST(api+"/inspector/send", h.forAdmins(h.inspector.send), protect)
}

func protect(next echo.HandlerFunc) echo.HandlerFunc {
	return func(c echo.Context) error {
		header := c.Response().Header()
		header.Set(echo.HeaderContentSecurityPolicy, contentSecurityPolicy)
		header.Set(echo.HeaderXContentTypeOptions, "nosniff")
		header.Set(echo.HeaderReferrerPolicy, "no-referrer")
		header.Set(echo.HeaderCacheControl, "no-store")
		return next(c)
	}
}

// action is a handler for a caller who is known to be an administrator.
type action func(c echo.Context, admin session.Caller) error

// forAdmins takes the credential from headers only: proxies log URLs, and other sites can make a browser send cookies.
func (h *Handler) forAdmins(act action) echo.HandlerFunc {
	return func(c echo.Context) error {
		r := c.Request()
		caller, err := authenticate(h.sessions, r, r.Header.Get(echo.HeaderAuthorization), r.Header.Get("Apikey"))
		if err == nil {
			err = act(c, caller)
		}
		if p, ok := errors.AsType[*problem](err); ok {
			return p.send(c)
		}
		return err
	}
}

// authenticate refuses every caller but an administrator.
func authenticate(sessions *session.Manager, r *http.Request, credentials ...string) (session.Caller, error) {
	caller, err := sessions.Authenticate(r, credentials...)
	if err != nil {
		return caller, refused(sessions.Refuse(err))
	} else if caller.Role != auth.RoleService {
		return caller, errNotAdmin
	}
	return caller, nil
}

// Package rows serves the present rows of live tables over HTTP.
package rows

import (
	"cmp"
	"errors"
	"net/http"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/klauspost/compress/gzhttp"
	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/bridge/live"
	"pgcast/internal/fair"
	"pgcast/server/session"
	"pgcast/server/web"
)

// writeTimeout bounds how long a client that does not read can keep its page in memory.
const writeTimeout = 50 * time.Second

// compressorBytes is about what a compressor holds, however long its page is.
const compressorBytes = 1 << 20

var refusals = map[error]*session.Refusal{
	live.ErrNotLive:       notLive("The watch that sends this table to this topic is not live; call realtime.watch again with live => true"),
	live.ErrOtherTable:    notLive("This topic has a watch, but not for this table; check the table's name, and that it is watched"),
	live.ErrPublicWatch:   notLive("Only the public topic of this name has a watch; ask with private: false"),
	live.ErrNoWatch:       notLive("No watch sends to this topic; call realtime.watch with live => true, or check the topic against its template"),
	live.ErrNoPublicWatch: notLive("No watch sends to this public topic; watches are private by default, so check private as well as the topic"),
	live.ErrAmbiguous: {
		Code: "AmbiguousWatch", Status: http.StatusConflict,
		Text: "Several watches send a table of this name to this topic; give the table's schema, or give each watch a topic of its own",
	},
	live.ErrUnreadable: {
		Code: "WatchUnavailable", Status: http.StatusServiceUnavailable,
		Text: "The table's rows cannot be read at present; the node's log says why",
	},
	live.ErrAfter: session.Invalid("after must be the next of an earlier page"),
}

func notLive(text string) *session.Refusal {
	return &session.Refusal{Code: "NotLive", Status: http.StatusNotFound, Text: text}
}

// Handler serves pages of rows.
type Handler struct {
	sessions *session.Manager
	loader   *live.Loader
}

// NewHandler returns the endpoint's handler.
func NewHandler(sessions *session.Manager, loader *live.Loader) *Handler {
	return &Handler{sessions: sessions, loader: loader}
}

// Page serves GET /rows/:topic.
func (h *Handler) Page(c echo.Context) error {
	header := c.Response().Header()
	header.Set(echo.HeaderCacheControl, "no-store")
	page, err := h.read(c)
	if err != nil {
		return h.refuse(c, err)
	}
	if err := http.NewResponseController(c.Response().Writer).SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	header.Set(echo.HeaderContentType, echo.MIMEApplicationJSON)
	compress(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { _, err = w.Write(page) }))(c.Response(), c.Request())
	return err
}

// compress takes the quickest level, since a client waits for it. These options cannot be refused.
var compress, _ = gzhttp.NewWrapper(gzhttp.CompressionLevel(1))

func (h *Handler) read(c echo.Context) ([]byte, error) {
	caller, err := h.sessions.Authenticate(c.Request(), web.Credentials(c)...)
	if err != nil {
		return nil, err
	}
	request, err := parseRequest(c)
	if err != nil {
		return nil, err
	}
	ctx := c.Request().Context()
	if err := h.sessions.RequireRead(ctx, caller, request.Topic); err != nil {
		return nil, err
	}
	var page []byte
	err = fair.InTurn(h.sessions.ForCaller(ctx, caller), func() (err error) {
		page, err = h.loader.Page(ctx, request)
		return err
	})
	if err != nil {
		return nil, err
	}
	return page, web.Account(c).Reserve(cap(page) + min(len(page), compressorBytes))
}

func parseRequest(c echo.Context) (request live.Request, err error) {
	request = live.Request{Topic: bridge.Topic{Name: web.PathParam(c, "topic")}, Table: c.QueryParam("table"), After: c.QueryParam("after")}
	if request.Table == "" || !utf8.ValidString(request.Table) || strings.ContainsRune(request.Table, 0) {
		return request, session.Invalid("table must be the name of a table")
	}
	request.Limit, err = strconv.Atoi(cmp.Or(c.QueryParam("limit"), strconv.Itoa(live.MaxRows)))
	if err != nil || request.Limit < 1 || request.Limit > live.MaxRows {
		return request, session.Invalid("limit must be a whole number from 1 to %d", live.MaxRows)
	}
	if request.Columnar, err = web.QueryFlag(c, "columnar"); err != nil {
		return request, err
	}
	request.Topic.Private, err = web.QueryFlag(c, "private")
	return request, err
}

func (h *Handler) refuse(c echo.Context, err error) error {
	h.sessions.Warn("refused a request for rows", "reason", err)
	for cause, refusal := range refusals {
		if errors.Is(err, cause) {
			err = refusal
		}
	}
	refusal := h.sessions.Refuse(err)
	return c.JSON(refusal.Status, echo.Map{"code": refusal.Code, "error": refusal.Text})
}

// Package history serves a private topic's retained messages over HTTP, in pages from the newest to the oldest.
package history

import (
	"cmp"
	"net/http"
	"strconv"
	"time"

	"github.com/labstack/echo/v4"
	"github.com/tidwall/gjson"

	"pgcast/bridge"
	"pgcast/bridge/hub"
	"pgcast/server/session"
	"pgcast/server/web"
)

const (
	defaultLimit = 100
	// writeTimeout is how long a client that does not read can keep its page in memory.
	writeTimeout = 30 * time.Second
)

// Handler serves pages of history.
type Handler struct {
	sessions *session.Manager
}

// NewHandler returns the endpoint's handler.
func NewHandler(sessions *session.Manager) *Handler {
	return &Handler{sessions: sessions}
}

// Page serves GET /history/:topic.
func (h *Handler) Page(c echo.Context) error {
	c.Response().Header().Set(echo.HeaderCacheControl, "no-store")
	page, err := h.read(c)
	if err != nil {
		return h.refuse(c, err)
	}
	body := encode(page)
	if err := web.Account(c).Reserve(cap(body)); err != nil {
		return h.refuse(c, err)
	}
	if err := http.NewResponseController(c.Response().Writer).SetWriteDeadline(time.Now().Add(writeTimeout)); err != nil {
		return err
	}
	return c.JSONBlob(http.StatusOK, body)
}

func (h *Handler) read(c echo.Context) (page hub.HistoryPage, err error) {
	caller, err := h.sessions.Authenticate(c.Request(), web.Credentials(c)...)
	if err != nil {
		return page, err
	}
	topic := bridge.Topic{Name: web.PathParam(c, "topic")}
	if topic.Private, err = web.QueryFlag(c, "private"); err != nil {
		return page, err
	}
	limit, err := strconv.Atoi(cmp.Or(c.QueryParam("limit"), strconv.Itoa(defaultLimit)))
	if err != nil {
		return page, session.Invalid("limit must be a whole number")
	}
	// 53 bits are what JavaScript holds exactly, and are within the times that Postgres has.
	since, err := strconv.ParseUint(cmp.Or(c.QueryParam("since"), "0"), 10, 53)
	if err != nil {
		return page, session.Invalid("since must be a time in epoch milliseconds")
	}
	wanted := hub.Replay{Since: time.UnixMilli(int64(since)), Limit: limit}
	return h.sessions.History(c.Request().Context(), caller, topic, c.QueryParam("before"), wanted)
}

func (h *Handler) refuse(c echo.Context, err error) error {
	h.sessions.Warn("refused a request for history", "reason", err)
	refusal := h.sessions.Refuse(err)
	return c.JSON(refusal.Status, echo.Map{"code": refusal.Code, "error": refusal.Text})
}

func encode(page hub.HistoryPage) []byte {
	text := []byte(`{"messages":[`)
	for i, m := range page.Messages {
		if i > 0 {
			text = append(text, ',')
		}
		meta := m.Meta()
		meta.Replayed, meta.InsertedAt = false, m.Time.UnixMilli()
		text = gjson.AppendJSONString(append(text, `{"event":`...), m.Event)
		text = m.AppendJSONPayload(append(text, `,"payload":`...))
		text = append(append(append(text, `,"meta":`...), meta.JSON()...), '}')
	}
	text = gjson.AppendJSONString(append(text, `],"cursor":`...), page.Cursor)
	if page.Next == "" {
		return append(text, `,"next":null}`...)
	}
	return append(gjson.AppendJSONString(append(text, `,"next":`...), page.Next), '}')
}

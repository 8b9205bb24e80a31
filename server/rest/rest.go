// Package rest takes broadcasts over HTTP, as Supabase Realtime does.
package rest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"mime"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/labstack/echo/v4"
	"github.com/tidwall/gjson"

	"pgcast/bridge"
	"pgcast/internal/budget"
	"pgcast/server/session"
	"pgcast/server/web"
)

// Limits of one request.
const (
	maxBodyBytes     = 8_000_000
	maxBatchMessages = 1000
)

// Handler serves the broadcast endpoints.
type Handler struct{ sessions *session.Manager }

// NewHandler returns the endpoints' handler.
func NewHandler(sessions *session.Manager) *Handler { return &Handler{sessions} }

type outgoing struct {
	topic bridge.Topic
	session.Broadcast
}

// fieldErrors is the body of a 422, by field.
type fieldErrors map[string][]string

// Single serves POST /api/broadcast/:topic/events/:event, whose body is the payload.
func (h *Handler) Single(c echo.Context) error {
	publisher, body, err := h.open(c)
	if err != nil {
		return h.refuse(c, err)
	}
	m := outgoing{topic: bridge.Topic{Name: web.PathParam(c, "topic")}}
	m.Event, m.Payload = web.PathParam(c, "event"), body
	if m.topic.Private, err = web.QueryFlag(c, "private"); err != nil {
		return h.refuse(c, err)
	}
	if m.PersistSeconds, err = persistSeconds(c); err != nil {
		return h.refuse(c, err)
	}
	if m.PersistSeconds != 0 && !m.topic.Private {
		return h.invalid(c, "persist can only be used on private channels", fieldErrors{"persist": {"can only be used on private channels"}})
	}

	switch mediaType, _, _ := mime.ParseMediaType(c.Request().Header.Get(echo.HeaderContentType)); mediaType {
	case echo.MIMEOctetStream:
		m.Binary = true
	case echo.MIMEApplicationJSON:
		if m.Payload, err = jsonBody(c, body); err != nil {
			return h.refuse(c, err)
		}
		if m.Payload[0] != '{' {
			m.WrapAsObject()
		}
	default:
		return c.JSON(http.StatusUnsupportedMediaType, echo.Map{"error": "Content-Type must be application/json or application/octet-stream"})
	}
	return h.answer(c, publish(c.Request().Context(), publisher, m)[0])
}

func persistSeconds(c echo.Context) (int, error) {
	if ttl, given := c.QueryParams()["persist[ttl]"]; given {
		seconds, err := strconv.Atoi(ttl[0])
		if err != nil || seconds < 1 {
			return 0, session.ErrPersistTTL
		}
		return seconds, nil
	}
	if persist, err := web.QueryFlag(c, "persist"); !persist {
		return 0, err
	}
	return session.MaxPersistSeconds, nil
}

// Batch serves POST /api/broadcast. Nothing is sent unless every message is valid; those that are denied are skipped.
func (h *Handler) Batch(c echo.Context) error {
	publisher, body, err := h.openJSON(c)
	if err != nil {
		return h.refuse(c, err)
	}
	messages := body.Get("messages")
	switch {
	case !messages.IsArray():
		return h.invalid(c, "messages must be an array", fieldErrors{"messages": {"can't be blank"}})
	case messages.Get("#").Int() > maxBatchMessages:
		return h.refuse(c, session.Invalid("A batch may have at most %d messages", maxBatchMessages))
	}

	var batch []outgoing
	var problems []fieldErrors
	var summary string
	for i, message := range messages.Array() {
		m, problem, text := parseMessage(publisher, message)
		batch, problems = append(batch, m), append(problems, problem)
		if summary == "" && text != "" {
			summary = fmt.Sprintf("messages[%d]: %s", i, text)
		}
	}
	if summary != "" {
		return h.invalid(c, summary, echo.Map{"messages": problems})
	}
	for i, m := range batch {
		if err := publisher.Admit(c.Request().Context(), m.topic, &batch[i].Broadcast); err != nil && !errors.Is(err, session.ErrWriteDenied) {
			refusal := session.AsRefusal(err)
			if refusal.Status != http.StatusUnprocessableEntity {
				return h.refuse(c, err)
			}
			problems[i]["payload"] = []string{refusal.Text}
			return h.invalid(c, fmt.Sprintf("messages[%d]: %s", i, refusal.Text), echo.Map{"messages": problems})
		}
	}
	for _, err := range publish(c.Request().Context(), publisher, batch...) {
		if errors.Is(err, session.ErrWriteDenied) {
			_ = h.sessions.Refuse(err) // Counted, though the client is not told.
		} else if err != nil {
			return h.refuse(c, err)
		}
	}
	return c.NoContent(http.StatusAccepted)
}

// RPC serves POST /rest/v1/rpc/broadcast, whose body is one message of a batch.
func (h *Handler) RPC(c echo.Context) error {
	publisher, body, err := h.openJSON(c)
	if err != nil {
		return h.refuse(c, err)
	}
	m, problem, summary := parseMessage(publisher, body)
	if summary != "" {
		return h.invalid(c, summary, problem)
	}
	return h.answer(c, publish(c.Request().Context(), publisher, m)[0])
}

// parseMessage returns a message, or what is wrong with it by field and in a sentence.
func parseMessage(publisher *session.Publisher, message gjson.Result) (m outgoing, problems fieldErrors, summary string) {
	problems = fieldErrors{}
	reject := func(field, problem string) {
		problems[field] = append(problems[field], problem)
		if summary == "" {
			summary = field + " " + problem
		}
	}
	// The fields are read in one pass, because each call of Get would scan the payload again.
	fields := map[string]gjson.Result{"topic": {}, "event": {}, "payload": {}, "private": {}, "id": {}}
	for name, value := range message.ForEach {
		if earlier, known := fields[name.Str]; known && !earlier.Exists() {
			fields[name.Str] = value
		}
	}
	for _, field := range []string{"topic", "event", "payload"} {
		switch value := fields[field]; {
		case value.Type == gjson.Null || value.Raw == `""`:
			reject(field, "can't be blank")
		case field != "payload" && value.Type != gjson.String:
			reject(field, "must be a string")
		case field == "payload" && !value.IsObject():
			reject(field, "must be an object")
		}
	}
	// A private message must never go out as a public one because of a typing error.
	private, known := map[string]bool{"": false, "false": false, "true": true}[fields["private"].String()]
	if !known {
		reject("private", "must be true or false")
	}

	m.topic = bridge.Topic{Name: fields["topic"].Str, Private: private}
	m.Event, m.ID, m.Payload = fields["event"].Str, fields["id"].String(), []byte(fields["payload"].Raw)
	if err := publisher.Check(m.topic, m.Broadcast); summary == "" && err != nil {
		summary = session.AsRefusal(err).Text
		field := "message"
		if errors.Is(err, session.ErrPayloadSize) {
			field = "payload"
		}
		problems[field] = []string{summary}
	}
	return m, problems, summary
}

// open authenticates a request, and only then reads its body.
func (h *Handler) open(c echo.Context) (*session.Publisher, []byte, error) {
	r := c.Request()
	caller, err := h.sessions.Authenticate(r, web.Credentials(c)...)
	if err != nil {
		return nil, nil, err
	}
	account := web.Account(c)
	body, _, err := account.Read(http.MaxBytesReader(c.Response().Writer, r.Body, maxBodyBytes))
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		err = &session.Refusal{Text: fmt.Sprintf("The body is over %d bytes", maxBodyBytes), Status: http.StatusRequestEntityTooLarge}
	} else if !account.IsOpen() {
		err = budget.ErrNodeFull
	} else if err != nil {
		err = &session.Refusal{Text: "The body did not arrive whole", Status: http.StatusBadRequest}
	}
	return h.sessions.Publisher(caller, account), body, err
}

func (h *Handler) openJSON(c echo.Context) (*session.Publisher, gjson.Result, error) {
	publisher, body, err := h.open(c)
	if err == nil {
		body, err = jsonBody(c, body)
	}
	return publisher, gjson.ParseBytes(body), err
}

func jsonBody(c echo.Context, body []byte) ([]byte, error) {
	body, err := web.DecodeText(c.Request().Header.Get(echo.HeaderContentType), body)
	if err != nil {
		return nil, err
	}
	body = bytes.TrimSpace(body)
	return body, session.CheckJSON("body", body)
}

// publish sends the messages in order, and waits for the outcome of each.
func publish(ctx context.Context, publisher *session.Publisher, batch ...outgoing) []error {
	outcomes := make([]error, len(batch))
	var pending sync.WaitGroup
	// Once one message has timed out waiting for the database, the rest fail at once.
	var busy atomic.Bool
	for i, m := range batch {
		if busy.Load() {
			outcomes[i] = bridge.ErrBusy
			continue
		}
		pending.Add(1)
		publisher.Publish(ctx, m.topic, m.Broadcast, func(err error) {
			if outcomes[i] = err; errors.Is(err, bridge.ErrBusy) {
				busy.Store(true)
			}
			pending.Done()
		})
	}
	pending.Wait()
	return outcomes
}

// answer accepts a message that was delivered, even if its sender was not allowed to store it.
func (h *Handler) answer(c echo.Context, err error) error {
	if err != nil && !errors.Is(err, session.ErrPersistDenied) {
		return h.refuse(c, err)
	}
	return c.NoContent(http.StatusAccepted)
}

func (h *Handler) invalid(c echo.Context, summary string, problems any) error {
	return unprocessable(c, h.sessions.Refuse(session.Invalid("%s", summary)).Text, problems)
}

func unprocessable(c echo.Context, summary string, problems any) error {
	return c.JSON(http.StatusUnprocessableEntity, echo.Map{"message": summary, "errors": problems})
}

// refuse answers in Supabase's format, and adds the reason for a denial. Clients show "error", or else "message".
func (h *Handler) refuse(c echo.Context, err error) error {
	switch refusal := h.sessions.Refuse(err); {
	case refusal.Status == http.StatusUnauthorized || refusal.Status == http.StatusForbidden:
		return c.JSON(refusal.Status, echo.Map{"message": "Unauthorized", "reason": refusal.Text})
	case errors.Is(err, session.ErrPayloadSize):
		return unprocessable(c, refusal.Text, fieldErrors{"payload": {refusal.Text}})
	default:
		return c.JSON(refusal.Status, echo.Map{"message": refusal.Text})
	}
}

package admin

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"log/slog"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"pgcast/bridge"
	"pgcast/server/auth"
	"pgcast/server/session"
	"pgcast/server/socket"
	"pgcast/server/web"
)

const inspectionTime = time.Hour

// Question asks why a client may or may not use a topic.
type Question struct {
	// Credential is a token or an API key.
	Credential string
	Topic      bridge.Topic
	// Write asks about sending or tracking, not receiving. Presence asks about presence, not broadcasts.
	Write, Presence bool
	// Headers are the request's x- headers, for policies that read them.
	Headers map[string]string
	// PrivateOnly is the node's setting of that name.
	PrivateOnly bool
}

// Explainer answers a question as `pgcast explain` does. The report is sent as JSON.
type Explainer func(context.Context, *auth.Authenticator, Question) (report any, err error)

// inspector joins and sends as any client would, through the session layer.
type inspector struct {
	sessions  *session.Manager
	sockets   *socket.Group
	explainer Explainer
	// tokens checks the inspector's own tokens as the node would check a client's. They are signed with secret, which nothing else trusts.
	tokens *auth.Authenticator
	secret string
}

func newInspector(sessions *session.Manager, sockets *socket.Group, explainer Explainer, config auth.Config) (*inspector, error) {
	config.JWTSecret = rand.Text() + rand.Text()
	config.JWTRoleClaim, config.JWTIgnoreRole = []string{"role"}, false
	tokens, err := auth.New(config, slog.New(slog.DiscardHandler)) // The node has already warned about these settings.
	return &inspector{sessions: sessions, sockets: sockets, explainer: explainer, tokens: tokens, secret: config.JWTSecret}, err
}

// inspection is the body of each of the inspector's requests.
type inspection struct {
	Topic    string          `json:"topic"`
	Private  *bool           `json:"private"`
	Role     string          `json:"role"`
	Claims   map[string]any  `json:"claims"`
	Presence bool            `json:"presence"`
	Write    bool            `json:"write"`
	Event    string          `json:"event"`
	Payload  json.RawMessage `json:"payload"`

	// client has the role and claims above, and token is its credential.
	client session.Caller
	token  string
}

func (in *inspection) topic() bridge.Topic {
	return bridge.Topic{Name: in.Topic, Private: in.Private == nil || *in.Private}
}

func (i *inspector) read(c echo.Context, admin session.Caller, moreFields string) (*inspection, error) {
	input, err := readInput(c)
	if err != nil {
		return nil, err
	}
	return i.parse(c.Request().Context(), input, admin, moreFields)
}

// parse checks a request and signs in the client that it describes. That client expires no later than the administrator's token.
func (i *inspector) parse(ctx context.Context, input object, admin session.Caller, moreFields string) (*inspection, error) {
	checked, err := input.check(fieldsOf("topic text!, private boolean, role text, claims object, " + moreFields))
	if err != nil {
		return nil, err
	}
	in := &inspection{client: admin}
	decoder := json.NewDecoder(bytes.NewReader(checked))
	decoder.UseNumber()
	if err := decoder.Decode(in); err != nil {
		return nil, invalid("Give true and false without quotes")
	}
	if in.Topic == "" || len(in.Topic) > bridge.MaxNameBytes {
		return nil, invalidField("topic", "must have from 1 to %d bytes", bridge.MaxNameBytes)
	}
	expires := time.Now().Add(inspectionTime)
	if !admin.Expires.IsZero() && admin.Expires.Before(expires) {
		expires = admin.Expires
	}
	if in.Claims == nil {
		in.Claims = map[string]any{}
	}
	in.Claims["role"], in.Claims["exp"] = cmp.Or(in.Role, auth.RoleService), expires.Unix()
	if in.token, err = auth.Sign(i.secret, in.Claims); err == nil {
		in.client.Identity, err = i.tokens.Authenticate(ctx, in.token)
	}
	if err != nil {
		return nil, invalid("%s", session.AsRefusal(err).Text)
	}
	return in, nil
}

func (i *inspector) roles(c echo.Context, _ session.Caller) error {
	return c.JSON(http.StatusOK, echo.Map{"items": i.tokens.Roles()})
}

func (i *inspector) send(c echo.Context, admin session.Caller) error {
	in, err := i.read(c, admin, "event text!, payload jsonb!")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), requestTimeout)
	defer cancel()
	outcome := make(chan error, 1)
	i.sessions.Publisher(in.client, web.Account(c)).Publish(ctx, in.topic(), session.Broadcast{Event: in.Event, Payload: in.Payload}, func(err error) { outcome <- err })
	select {
	case err = <-outcome:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if err != nil {
		return refused(err)
	}
	return c.NoContent(http.StatusNoContent)
}

func (i *inspector) explain(c echo.Context, admin session.Caller) error {
	in, err := i.read(c, admin, "write boolean, presence boolean")
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(c.Request().Context(), requestTimeout)
	defer cancel()
	report, err := i.explainer(ctx, i.tokens, Question{
		Credential: in.token, Topic: in.topic(),
		Write: in.Write, Presence: in.Presence, Headers: session.PolicyHeaders(c.Request().Header),
	})
	if err != nil {
		return databaseProblem(err, nil)
	}
	return c.JSON(http.StatusOK, report)
}

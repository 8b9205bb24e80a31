package diagnose

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"pgcast/bridge"
	"pgcast/bridge/authz"
	"pgcast/internal/database"
	"pgcast/server/admin"
	"pgcast/server/auth"
)

// Question is the same on the command line and in the dashboard.
type Question = admin.Question

// Explain answers a question. The verdict is that of the authenticator and of realtime._check_policies,
// as on a node; the rest only looks for the reason. An error means that there is no verdict.
func Explain(ctx context.Context, pool *database.Pool, authenticator *auth.Authenticator, q Question) (Report, error) {
	if q.Topic.Name == "" || len(q.Topic.Name) > bridge.MaxNameBytes {
		return Report{}, fmt.Errorf("a topic's name has from 1 to %d bytes", bridge.MaxNameBytes)
	}
	identity, err := authenticator.Authenticate(ctx, q.Credential)
	if refusal, ok := errors.AsType[*auth.Error](err); ok {
		return report([]Finding{badToken(refusal)}), nil
	} else if err != nil {
		return Report{}, err
	}

	conn, err := pool.Acquire(ctx)
	if err != nil {
		return Report{}, fmt.Errorf("connect to the database: %w", err)
	}
	defer conn.Release()
	tx, err := conn.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	if err != nil {
		return Report{}, fmt.Errorf("begin a transaction: %w", err)
	}
	defer tx.Rollback(ctx) //nolint:errcheck // The pool drops a connection that cannot roll back.
	if _, err := tx.Exec(ctx, fmt.Sprintf("%s; set local statement_timeout = %d", pinPath, authz.ProbeTimeout.Milliseconds())); err != nil {
		return Report{}, err
	}
	findings := []Finding{goodToken(identity)}
	switch {
	case q.Topic.Private:
		access, err := (&trial{tx: tx, Probe: probeFor(q, identity)}).explain(ctx)
		if err != nil {
			return Report{}, fmt.Errorf("try the policies: %w", err)
		}
		findings = append(findings, access...)
	case q.PrivateOnly:
		findings = append(findings, failure("The node refuses public topics.").as("private_only").
			fix("Join with config: { private: true }, or unset PGCAST_PRIVATE_ONLY."))
	default:
		findings = append(findings, fine("Any client may use the public topic %q. Policies do not apply to it.", q.Topic.Name).as("allowed"))
	}
	if !q.Write && !q.Presence {
		sends, err := explainSends(ctx, tx, q.Topic)
		if err != nil {
			return Report{}, fmt.Errorf("look for the topic's messages: %w", err)
		}
		paused, err := checkPause(ctx, tx)
		if err != nil {
			return Report{}, err
		}
		findings = append(append(findings, sends), paused...)
	}
	return report(findings), nil
}

func probeFor(q Question, identity *auth.Identity) authz.Probe {
	headers := map[string]string{}
	for name, value := range q.Headers {
		headers[strings.ToLower(name)] = value
	}
	encoded, _ := json.Marshal(headers)
	probe := authz.Probe{
		Principal: authz.Principal{Role: identity.Role, Subject: identity.Subject, Claims: identity.Claims, Headers: string(encoded)},
		Topic:     q.Topic.Name, Extension: "broadcast", Write: q.Write,
	}
	if q.Presence {
		probe.Extension = "presence"
	}
	return probe
}

func goodToken(identity *auth.Identity) Finding {
	text := "role " + identity.Role
	if identity.Subject != "" {
		text += fmt.Sprintf(", subject %q", identity.Subject)
	}
	if !identity.Expires.IsZero() {
		text += ", until " + identity.Expires.UTC().Format(time.RFC3339)
	}
	return fine("The credential is accepted: %s.", text).as("token")
}

var tokenFixes = map[string]string{
	"MissingAPIKey":      "Give the token or key that the client sends.",
	"InvalidAPIKey":      "Give the client the value of PGCAST_PUBLISHABLE_KEY.",
	"MalformedJWT":       "Give the whole token: three parts with dots between them, and no quotes. A key must equal PGCAST_PUBLISHABLE_KEY or PGCAST_SECRET_KEY.",
	"JwtSignatureError":  "Set PGCAST_JWT_SECRET to the secret that signed the token, or PGCAST_OIDC_ISSUER or PGCAST_JWKS_URL to where its public key is.",
	"JwtKeysUnavailable": "Check that this machine reaches PGCAST_OIDC_ISSUER or PGCAST_JWKS_URL.",
}

func badToken(refusal *auth.Error) Finding {
	return failure("The credential is refused: %v.", refusal).as("bad_token").
		fix("%s", cmp.Or(tokenFixes[refusal.Code], "Get a new token. If it is refused too, change its claims, or the setting that checks them."))
}

// explainSends compares the topic with where messages have lately been sent.
func explainSends(ctx context.Context, tx pgx.Tx, topic bridge.Topic) (Finding, error) {
	var newest, newestOpposite *time.Time
	var events []string
	var similar *string
	if err := tx.QueryRow(ctx, "select * from realtime._recent_sends($1, $2)", topic.Name, topic.Private).
		Scan(&newest, &events, &newestOpposite, &similar); err != nil {
		return Finding{}, err
	}
	side, opposite := "private", "public"
	mismatchFix := "Send with private => true, or join without config: { private: true }."
	if !topic.Private {
		side, opposite = opposite, side
		mismatchFix = "Join with config: { private: true }, or send with private => false: realtime.send is private by default."
	}
	switch {
	case newestOpposite != nil && (newest == nil || newestOpposite.After(*newest)):
		finding := failure("The newest message went to the %s topic %q, %s ago. The %s topic of that name is a separate one.",
			opposite, topic.Name, age(*newestOpposite), side).as("public_private_mismatch").fix("%s", mismatchFix)
		if newest != nil {
			finding.Level = Warning // Both are in use, perhaps on purpose.
		}
		return finding, nil
	case newest != nil:
		return fine("The newest message was stored %s ago. Recent events: %q.", age(*newest), events).as("messages"), nil
	case similar != nil:
		return warning("No stored message has the topic %q, but some have %q.", topic.Name, *similar).as("similar_topic").
			fix(`Use the same name on both sides. Case and white space count, and SQL takes no "realtime:" prefix.`), nil
	}
	return warning("No stored message has the topic %q.", topic.Name).as("no_messages").
		fix("If the database should have sent one, check that its transaction committed, and look for a warning from realtime.send. " +
			"Broadcasts by clients and over HTTP are mostly not stored."), nil
}

func age(since time.Time) time.Duration { return max(time.Since(since), 0).Round(time.Second) }

package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"

	"pgcast/bridge"
	"pgcast/bridge/cursor"
	"pgcast/bridge/hub"
	"pgcast/internal/budget"
	"pgcast/internal/fair"
	"pgcast/server/auth"
	"pgcast/server/socket"
)

// Refusal is a reason that may be shown to the client.
type Refusal struct { //nolint:errname // It is a reply to a client, which is passed along as an error.
	// Code is Supabase's where it has one for the case.
	Code, Text string
	// Status is the nearest HTTP status.
	Status int
}

func (r *Refusal) Error() string { return r.Code + ": " + r.Text }

// Temporary reports whether the same request may succeed later.
func (r *Refusal) Temporary() bool {
	return r.Status == http.StatusTooManyRequests || r.Status == http.StatusServiceUnavailable
}

// withLimit returns a copy whose text includes the configured limit.
func (r *Refusal) withLimit(limit int) *Refusal {
	return &Refusal{r.Code, fmt.Sprintf("%s; the limit is %d", r.Text, limit), r.Status}
}

// Refusals that protocols tell apart.
var (
	ErrProtocol      = &Refusal{"UnsupportedProtocol", "This version or transport is not served", http.StatusBadRequest}
	ErrNotJoined     = &Refusal{"NotJoined", "unmatched topic", http.StatusConflict}
	ErrMessageRate   = &Refusal{"MessageRateLimitReached", "Too many messages per second", http.StatusTooManyRequests}
	ErrWriteDenied   = &Refusal{"Unauthorized", "You do not have permissions to write to this Channel topic", http.StatusForbidden}
	ErrPersistDenied = &Refusal{"PersistenceUnauthorized", "The message was delivered, but you may not store it", http.StatusForbidden}
	ErrPersistFailed = &Refusal{"PersistenceFailed", "The message was delivered, but could not be stored", http.StatusInternalServerError}
	ErrPersistTTL    = &Refusal{
		"InvalidPersistTTL", fmt.Sprintf("persist ttl must be a positive integer of seconds from 1 to %d", MaxPersistSeconds),
		http.StatusUnprocessableEntity,
	}
	ErrPayloadSize = &Refusal{
		"PayloadSizeExceeded", fmt.Sprintf("Payload size exceeds the limit of %d bytes", bridge.MaxPayloadBytes),
		http.StatusUnprocessableEntity,
	}
	ErrNotLive      = &Refusal{"ReplicationTimeout", "Replication connection was not established in time", http.StatusServiceUnavailable}
	ErrReplayParams = &Refusal{"UnableToReplayMessages", "Replay params are not valid", http.StatusBadRequest}
)

var (
	errTopicRequired = &Refusal{"TopicNameRequired", "You must provide a topic name", http.StatusUnprocessableEntity}
	errPrivateOnly   = &Refusal{"PrivateOnly", "This project only allows private channels", http.StatusForbidden}
	errTooManyTopics = &Refusal{"ChannelRateLimitReached", "Too many channels", http.StatusTooManyRequests}
	errJoinRate      = &Refusal{"ClientJoinRateLimitReached", "Too many joins per second", http.StatusTooManyRequests}
	errPublicReplay  = &Refusal{"UnableToReplayMessages", "Replay is not allowed for public channels", http.StatusBadRequest}
	errReservedEvent = &Refusal{"ReservedEvent", "On the topic of a watch, only the database may send INSERT, UPDATE and DELETE", http.StatusUnprocessableEntity}
	errMissed        = &Refusal{"MessagesMissed", "Some messages could not be delivered; join again", http.StatusServiceUnavailable}
	errReload        = &Refusal{errMissed.Code, "A table was truncated, altered or paused, or its watch changed; join again and load its rows", http.StatusServiceUnavailable}
	errDatabase      = &Refusal{"UnableToConnectToProject", "Realtime was unable to connect to the project database", http.StatusServiceUnavailable}
	errBusy          = &Refusal{"ServerBusy", "The database did not answer in time; try again", http.StatusServiceUnavailable}
	errCursor        = &Refusal{"InvalidCursor", "The cursor is not one that this server gave out for the topic", http.StatusBadRequest}
)

func errReadDenied(topic string) *Refusal {
	return &Refusal{"Unauthorized", "You do not have permissions to read from this Channel topic: " + topic, http.StatusForbidden}
}

// Invalid refuses a request for what it contains.
func Invalid(format string, args ...any) *Refusal {
	return &Refusal{"InvalidRequest", fmt.Sprintf(format, args...), http.StatusUnprocessableEntity}
}

// Refuse is AsRefusal, and counts it. Call it once for each thing that a client is refused.
func (m *Manager) Refuse(err error) *Refusal {
	refusal := AsRefusal(err)
	if refusal.Code == errMissed.Code {
		m.services.Metrics.Missed.Inc()
	} else {
		m.services.Metrics.Refused(cmp.Or(refusal.Code, "InvalidRequest"))
	}
	return refusal
}

// AsRefusal says what a client may know of an error. Details of the database stay in the log.
func AsRefusal(err error) *Refusal {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		return refusal
	}
	if token, ok := errors.AsType[*auth.Error](err); ok {
		if token.Temporary {
			return &Refusal{token.Code, token.Text, http.StatusServiceUnavailable}
		}
		return &Refusal{token.Code, token.Text, http.StatusUnauthorized}
	}
	policy, policyFailed := errors.AsType[*bridge.PolicyError](err)
	switch {
	case policyFailed && policy.RoleUnavailable():
		return &Refusal{"Unauthorized", "You have no access to private topics: " + policy.Message, http.StatusForbidden}
	case policyFailed, errors.Is(err, bridge.ErrBusy), errors.Is(err, context.DeadlineExceeded):
		return errBusy
	case errors.Is(err, fair.ErrOverQuota):
		return errDatabaseQuota
	case errors.Is(err, budget.ErrSocketFull):
		return errSocketMemory
	case errors.Is(err, budget.ErrNodeFull):
		return errNodeMemory
	case errors.Is(err, bridge.ErrGap):
		return errMissed
	case errors.Is(err, cursor.ErrMalformed):
		return errCursor
	case errors.Is(err, hub.ErrPresenceFull):
		return Invalid("The topic's presence would be over %d bytes", hub.MaxPresenceBytes)
	case errors.Is(err, socket.ErrFull):
		return &Refusal{"ConnectionRateLimitReached", err.Error(), http.StatusTooManyRequests}
	case errors.Is(err, socket.ErrStopping):
		return &Refusal{"ServerStopping", err.Error(), http.StatusServiceUnavailable}
	default:
		return errDatabase
	}
}

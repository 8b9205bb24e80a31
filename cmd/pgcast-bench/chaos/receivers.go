package chaos

import (
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/tidwall/gjson"
)

// webhookPatterns overlap, so that some messages go to both receivers.
var webhookPatterns = []string{"room:1%", "room:11"}

// A receiver is a webhook endpoint that fails one request in 500.
type receiver struct {
	observer
	random *rand.Rand // guarded by mu
}

func (r *run) startReceivers(ctx context.Context, running *sync.WaitGroup) error {
	for i, pattern := range webhookPatterns {
		hook := &receiver{random: r.random("receiver", i)}
		hook.name, hook.atLeastOnce, hook.forbidden = "the webhook on "+pattern, true, never
		for index, topic := range topics {
			if matches, _ := path.Match(strings.ReplaceAll(pattern, "%", "*"), topic.name); matches {
				hook.topics = append(hook.topics, index)
			}
		}
		r.receivers = append(r.receivers, hook)

		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return err
		}
		server := &http.Server{Handler: hook}
		running.Go(func() { _ = server.Serve(listener) })
		running.Go(func() {
			<-ctx.Done()
			_ = server.Shutdown(context.WithoutCancel(ctx))
		})
		if _, err := r.pool.Exec(ctx, "select realtime.add_webhook($1, $2)", pattern, "http://"+listener.Addr().String()); err != nil {
			return fmt.Errorf("add a webhook: %w", err)
		}
	}
	return nil
}

func (h *receiver) ServeHTTP(w http.ResponseWriter, request *http.Request) {
	body, err := io.ReadAll(request.Body)
	h.mu.Lock()
	fails := h.random.IntN(500) == 0
	h.mu.Unlock()
	if err != nil || fails {
		w.WriteHeader(http.StatusInternalServerError)
		return
	}
	h.saw(messageEvent(gjson.ParseBytes(body), "").message)
}

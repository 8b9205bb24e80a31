package web

import (
	"net/http"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"pgcast/internal/budget"
)

const (
	accountKey = "pgcast.account"
	// requestBytes is about what a request holds while it waits: its goroutine, its buffers and its headers.
	requestBytes = 32 << 10
)

// requestHolder is a request as the holder of a memory account.
type requestHolder struct {
	mu sync.Mutex
	// writer is nil once the handler has returned, since the connection may then serve another request.
	writer http.ResponseWriter
}

// Evict ends a wait for the request's body, or for the client to take the response.
func (h *requestHolder) Evict() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.writer != nil {
		// The refusal of a body that is cut off still has time to be written.
		const lastWrite = 100 * time.Millisecond
		response := http.NewResponseController(h.writer)
		_, _ = response.SetReadDeadline(time.Now()), response.SetWriteDeadline(time.Now().Add(lastWrite))
	}
}

func (h *requestHolder) finish() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.writer = nil
}

// CountMemory gives each request an [Account] on the node's budget, for as long as its handler runs.
func CountMemory(memory *budget.Node) echo.MiddlewareFunc {
	return func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			holder := &requestHolder{writer: c.Response().Writer}
			defer holder.finish()
			account := memory.Open(holder)
			defer account.Close()
			account.Add(requestBytes)
			c.Set(accountKey, account)
			return next(c)
		}
	}
}

// Account is where a handler under [CountMemory] counts the bodies that it holds.
func Account(c echo.Context) *budget.Account { return c.Get(accountKey).(*budget.Account) }

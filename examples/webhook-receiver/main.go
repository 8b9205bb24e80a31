// Command webhook-receiver verifies pgcast's webhooks and prints them.
package main

import (
	"cmp"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"
)

// maxBody has room for the largest payload, in an envelope and as base64.
const maxBody = 5 << 20

func main() {
	secret := strings.TrimSpace(os.Getenv("WEBHOOK_SECRET"))
	verifier, err := standardwebhooks.NewWebhook(secret)
	if err != nil || !strings.HasPrefix(secret, "whsec_") {
		log.Fatal("set WEBHOOK_SECRET to what realtime.add_webhook returned")
	}
	server := &http.Server{
		Addr:        cmp.Or(os.Getenv("WEBHOOK_ADDR"), "127.0.0.1:8080"),
		Handler:     receive(verifier, os.Stdout),
		ReadTimeout: 15 * time.Second,
	}
	log.Printf("listening on http://%s", server.Addr)
	log.Fatal(server.ListenAndServe())
}

func receive(verifier *standardwebhooks.Webhook, out io.Writer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		// The signature is of the bytes as they came, so verify before parsing.
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBody))
		if err == nil {
			err = verifier.Verify(body, r.Header)
		}
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest) // It shows in realtime.webhook_log.
			return
		}
		channel, _ := url.PathUnescape(r.Header.Get("X-Realtime-Channel"))
		event, _ := url.PathUnescape(r.Header.Get("X-Realtime-Event"))

		// A message may come twice. A real receiver stores its id under a unique
		// constraint, in the transaction that does the work, and only then answers.
		fmt.Fprintf(out, "%s %q %q %s\n", r.Header.Get("Webhook-Id"), channel, event, body)
		w.WriteHeader(http.StatusNoContent)
	}
}

package server

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"
)

const certificateReload = 10 * time.Second

// tlsConfig returns nil if no certificate is set. A renewed certificate is picked up with no restart.
func tlsConfig(certFile, keyFile string, log *slog.Logger) (*tls.Config, error) {
	if certFile == "" && keyFile == "" {
		return nil, nil
	}
	if certFile == "" || keyFile == "" {
		return nil, errors.New("PGCAST_TLS_CERT and PGCAST_TLS_KEY must be set together")
	}
	var current atomic.Pointer[tls.Certificate]
	load := func() error {
		certificate, err := tls.LoadX509KeyPair(certFile, keyFile)
		if err != nil {
			return fmt.Errorf("load PGCAST_TLS_CERT and PGCAST_TLS_KEY: %w", err)
		}
		current.Store(&certificate)
		return nil
	}
	reload := rate.Sometimes{Interval: certificateReload}
	return &tls.Config{
		// Streams take over their connection, which HTTP/2 does not allow.
		NextProtos: []string{"http/1.1"},
		GetCertificate: func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
			reload.Do(func() {
				if err := load(); err != nil {
					log.Warn("keeping the present certificate", "error", err)
				}
			})
			return current.Load(), nil
		},
	}, load()
}

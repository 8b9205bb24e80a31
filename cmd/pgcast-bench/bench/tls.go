package bench

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// useTLS makes a certificate that the trial's clients trust, and returns the settings that have pgcast serve it.
func (t *trial) useTLS() (env []string, err error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	loopback := net.IPv4(127, 0, 0, 1)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{loopback}}
	certificate, certificateErr := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	private, privateErr := x509.MarshalPKCS8PrivateKey(key)
	both := slices.Concat(
		pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}))
	path := filepath.Join(t.dir, "tls.pem")

	t.tls = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: loopback.String()}
	t.tls.RootCAs.AppendCertsFromPEM(both)
	t.http.Transport.(*http.Transport).TLSClientConfig = t.tls
	return []string{"PGCAST_TLS_CERT=" + path, "PGCAST_TLS_KEY=" + path},
		errors.Join(certificateErr, privateErr, os.WriteFile(path, both, 0o600))
}

// A secureConn is TLS over a connection. Its first write blocks for the handshake.
type secureConn struct {
	connection
	tls  *tls.Conn
	wire *wire
}

func newSecureConn(raw connection, config *tls.Config) secureConn {
	w := &wire{raw: raw}
	return secureConn{raw, tls.Client(w, config), w}
}

// read takes the ciphertext into the end of buffer, and decrypts all its whole records into the start.
func (c secureConn) read(buffer []byte) (int, error) {
	plain, cipher := buffer[:len(buffer)*3/4], buffer[len(buffer)*3/4:]
	n, err := c.connection.read(cipher)
	if err != nil {
		return 0, err
	}
	c.wire.polled, c.wire.arrived = true, cipher[:n]
	for total := 0; ; {
		n, err := c.tls.Read(plain[total:])
		total += n
		if errors.Is(err, os.ErrDeadlineExceeded) {
			return total, nil
		} else if err != nil {
			return total, err
		}
	}
}

func (c secureConn) write(data []byte) error {
	_, err := c.tls.Write(data)
	return err
}

// A wire is what crypto/tls sees of a connection. It is only read and written.
type wire struct {
	net.Conn
	raw     connection
	polled  bool // the handshake is over, so a read must not block
	arrived []byte
}

// Read reports a timeout when nothing is left, the one error after which crypto/tls carries on.
func (w *wire) Read(buffer []byte) (int, error) {
	switch {
	case !w.polled:
		n, err := w.raw.read(buffer)
		return max(n, 0), err
	case len(w.arrived) == 0:
		return 0, os.ErrDeadlineExceeded
	}
	n := copy(buffer, w.arrived)
	w.arrived = w.arrived[n:]
	return n, nil
}

func (w *wire) Write(data []byte) (int, error) { return len(data), w.raw.write(data) }

package cluster

import (
	"crypto/cipher"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"

	"golang.org/x/crypto/chacha20poly1305"
)

// keys hide the packets, and the names of their topics, from other users of the transport.
type keys struct {
	cipher cipher.AEAD
	routes []byte
}

func newKeys(key []byte) (keys, error) {
	// The long nonce is safe to draw at random for any number of packets.
	aead, err := chacha20poly1305.NewX(mac(key, []byte("packets")))
	return keys{aead, mac(key, []byte("routes"))}, err
}

func mac(key, text []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write(text)
	return h.Sum(nil)
}

func (k keys) route(to address) string {
	return hex.EncodeToString(mac(k.routes, Fields(to.node[:]).Text(to.topic.Name).Flag(to.topic.Private))[:12])
}

func (k keys) seal(plain []byte) []byte {
	nonce := make([]byte, k.cipher.NonceSize(), k.cipher.NonceSize()+len(plain)+k.cipher.Overhead())
	_, _ = rand.Read(nonce) // It never fails.
	return k.cipher.Seal(nonce, nonce, plain, nil)
}

// open overwrites sealed.
func (k keys) open(sealed []byte) ([]byte, error) {
	n := k.cipher.NonceSize()
	if len(sealed) < n {
		return nil, errors.New("the packet is too short")
	}
	return k.cipher.Open(sealed[n:n], sealed[:n], sealed[n:], nil)
}

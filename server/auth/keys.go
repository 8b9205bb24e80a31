package auth

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/MicahParks/jwkset"
)

const (
	// maxDocumentBytes limits a discovery document, a key set and a PEM file.
	maxDocumentBytes = 1 << 20
	// maxTries limits the work for a token that does not say which key signed it.
	maxTries   = 32
	usableKeys = "use RSA of 2048 to 8192 bits, ECDSA or Ed25519"
)

// publicKey verifies signatures. An empty id or algorithm matches any.
type publicKey struct {
	id, algorithm string
	key           any
}

func (k publicKey) namedBy(t *token) bool {
	return k.id == "" || t.keyID == "" || k.id == t.keyID
}

// keySet is immutable.
type keySet struct {
	keys   []publicKey
	loaded bool // False for the set that a cache starts with.
}

func (s *keySet) knows(t *token) bool {
	return slices.ContainsFunc(s.keys, func(k publicKey) bool { return k.namedBy(t) })
}

func (s *keySet) verifies(t *token) bool {
	tries := 0
	for _, k := range s.keys {
		if !k.namedBy(t) || k.algorithm != "" && k.algorithm != t.method.Alg() {
			continue
		}
		if t.signedBy(k.key) {
			return true
		}
		if tries++; tries == maxTries {
			break
		}
	}
	return false
}

// usable is false for secrets, key-agreement keys, and RSA keys that are weak or slow.
func usable(key any) bool {
	switch key := key.(type) {
	case *rsa.PublicKey:
		return key.N.BitLen() >= 2048 && key.N.BitLen() <= 8192
	case *ecdsa.PublicKey, ed25519.PublicKey:
		return true
	}
	return false
}

// parseJWK reports false for anything but a usable signing key.
func parseJWK(data []byte) (publicKey, bool) {
	var jwk jwkset.JWKMarshal
	if json.Unmarshal(data, &jwk) != nil ||
		jwk.USE != "" && jwk.USE != jwkset.UseSig ||
		len(jwk.KEYOPS) > 0 && !slices.Contains(jwk.KEYOPS, jwkset.KeyOpsVerify) {
		return publicKey{}, false
	}
	// Only the key itself is passed on: an odd certificate or thumbprint beside it
	// is no reason to lock its users out.
	material := jwkset.JWKMarshal{KTY: jwk.KTY, CRV: jwk.CRV, X: jwk.X, Y: jwk.Y, N: jwk.N, E: jwk.E}
	parsed, err := jwkset.NewJWKFromMarshal(material, jwkset.JWKMarshalOptions{}, jwkset.JWKValidateOptions{})
	if err != nil || !usable(parsed.Key()) {
		return publicKey{}, false
	}
	if jwk.ALG == algEd25519 {
		jwk.ALG = jwkset.AlgEdDSA
	}
	return publicKey{id: jwk.KID, algorithm: string(jwk.ALG), key: parsed.Key()}, true
}

func readPEMFile(path string) ([]publicKey, error) {
	if strings.Contains(path, "-----BEGIN ") {
		return nil, errors.New("the value is a key: save it to a file and give that file's path")
	}
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := readDocument(file)
	if err != nil {
		return nil, err
	}

	var keys []publicKey
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		key, err := parsePEMBlock(block)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		if !usable(key) {
			return nil, fmt.Errorf("%s has a key that is not supported: %s", path, usableKeys)
		}
		keys = append(keys, publicKey{key: key})
	}
	if len(keys) > maxTries {
		return nil, fmt.Errorf("%s has more than %d keys: remove retired ones, or use PGCAST_JWKS_URL", path, maxTries)
	}
	if keys == nil {
		return nil, fmt.Errorf("%s has no -----BEGIN PUBLIC KEY----- or -----BEGIN CERTIFICATE----- block", path)
	}
	return keys, nil
}

func parsePEMBlock(block *pem.Block) (any, error) {
	switch block.Type {
	case "PUBLIC KEY":
		return x509.ParsePKIXPublicKey(block.Bytes)
	case "RSA PUBLIC KEY":
		return x509.ParsePKCS1PublicKey(block.Bytes)
	case "CERTIFICATE":
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, err
		}
		return certificate.PublicKey, nil
	}
	return nil, fmt.Errorf("found %q where a public key or certificate belongs: `openssl pkey -pubout` gives a private key's public half", block.Type)
}

// readDocument reads up to the limit and drops a byte order mark.
func readDocument(r io.Reader) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, maxDocumentBytes+1))
	if len(data) > maxDocumentBytes {
		return nil, fmt.Errorf("larger than %d bytes", maxDocumentBytes)
	}
	return bytes.TrimPrefix(data, []byte("\ufeff")), err
}

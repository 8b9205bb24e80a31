package cursor

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/binary"
	"errors"
	"hash"
	"math"
	"strings"
	"sync"
)

const (
	formatVersion = 1
	signatureSize = 8
	// maxTextBytes is enough for more open transactions than Postgres can have.
	maxTextBytes = 32 << 10
)

var (
	// ErrMalformed means that the text is no cursor at all.
	ErrMalformed = errors.New("not a cursor")
	// ErrForeign means that this installation did not issue the cursor for this topic.
	ErrForeign = errors.New("the cursor is of another topic or installation, or was altered")
)

// Codec turns cursors into the text that clients hold, and back. The text is
// signed, because a made-up cursor could send the database through every row.
// realtime.cursor writes the same text in SQL.
type Codec struct {
	signers *sync.Pool
	// scope is signed with each cursor, but is not part of its text.
	scope []byte
}

// NewCodec returns a codec that signs with key.
func NewCodec(key []byte) *Codec {
	return &Codec{signers: &sync.Pool{New: func() any { return hmac.New(sha256.New, key) }}}
}

// For returns a codec whose cursors are valid for one topic only. Otherwise an old cursor
// from any topic would open the past of one that its holder has only just been let into.
func (c *Codec) For(topic string, private bool) *Codec {
	kind := "public:"
	if private {
		kind = "private:"
	}
	return &Codec{signers: c.signers, scope: []byte(kind + topic + "\x00")}
}

func (c *Codec) signature(data []byte) []byte {
	signer, _ := c.signers.Get().(hash.Hash)
	defer c.signers.Put(signer)
	signer.Reset()
	signer.Write(c.scope)
	signer.Write(data)
	return signer.Sum(nil)[:signatureSize]
}

// Encode returns the cursor as URL-safe text.
func (c *Codec) Encode(at Cursor) string {
	data := appendNumbers(make([]byte, 0, 64), formatVersion, at.Seq, at.Time)
	data = appendVisibility(data, at.Visibility)
	if at.late != nil {
		data = appendNumbers(appendVisibility(data, at.late.towards), at.late.xid, at.late.seq)
	}
	return base64.RawURLEncoding.EncodeToString(append(data, c.signature(data)...))
}

func appendNumbers(data []byte, numbers ...int64) []byte {
	for _, n := range numbers {
		data = binary.AppendVarint(data, n)
	}
	return data
}

func appendVisibility(data []byte, v Visibility) []byte {
	data = appendNumbers(data, v.Floor, v.Removals, int64(len(v.Running)))
	var previous int64
	for _, r := range v.Running {
		data = appendNumbers(data, r.First-previous, r.End-r.First)
		previous = r.End
	}
	return data
}

// Decode reads what Encode wrote.
func (c *Codec) Decode(text string) (Cursor, error) {
	if len(text) > maxTextBytes {
		return Cursor{}, ErrMalformed
	}
	signed, err := base64.RawURLEncoding.DecodeString(strings.TrimSpace(text))
	if err != nil || len(signed) <= signatureSize {
		return Cursor{}, ErrMalformed
	}
	data, signature := signed[:len(signed)-signatureSize], signed[len(signed)-signatureSize:]
	at, ok := parse(data)
	switch {
	case !ok:
		return Cursor{}, ErrMalformed
	case !hmac.Equal(signature, c.signature(data)):
		return Cursor{}, ErrForeign
	default:
		return at, nil
	}
}

func parse(data []byte) (Cursor, bool) {
	p := parser{rest: data}
	version := p.number()
	at := At(Snapshot{Seq: p.number(), Time: p.signed(), Visibility: p.visibility()})
	if len(p.rest) > 0 {
		at.late = &latePosition{towards: p.visibility(), xid: p.number(), seq: p.number()}
	}
	return at, version == formatVersion && !p.failed && len(p.rest) == 0
}

type parser struct {
	rest   []byte
	failed bool
}

func (p *parser) signed() int64 {
	n, size := binary.Varint(p.rest)
	if size <= 0 {
		p.failed = true
		return 0
	}
	p.rest = p.rest[size:]
	return n
}

// number accepts only values that can be added up without overflow.
func (p *parser) number() int64 {
	n := p.signed()
	p.failed = p.failed || n < 0 || n > math.MaxInt64/4
	return n
}

func (p *parser) visibility() Visibility {
	v := Visibility{Floor: p.number(), Removals: p.number()}
	var end int64
	for count := p.number(); count > 0 && !p.failed; count-- {
		first := end + p.number()
		end = first + p.number()
		p.failed = p.failed || end > math.MaxInt64/4
		v.Running = v.Running.extend(Range{first, end})
	}
	return v
}

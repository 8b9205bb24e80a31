package cluster

import (
	"encoding/binary"

	"github.com/google/uuid"
)

// Fields is a sequence of encoded numbers and byte strings.
type Fields []byte

func (f Fields) Number(n uint64) Fields { return binary.AppendUvarint(f, n) }
func (f Fields) Bytes(b []byte) Fields  { return append(f.Number(uint64(len(b))), b...) }
func (f Fields) Text(s string) Fields   { return append(f.Number(uint64(len(s))), s...) }

func (f Fields) Flag(set bool) Fields {
	if set {
		return append(f, 1)
	}
	return append(f, 0)
}

// Scanner reads [Fields]. After their end or a malformed field, it returns zero values and sets broken.
type Scanner struct {
	Rest   []byte
	broken bool
}

func (s *Scanner) Number() uint64 {
	n, size := binary.Uvarint(s.Rest)
	if size <= 0 {
		s.Rest, s.broken = nil, true
		return 0
	}
	s.Rest = s.Rest[size:]
	return n
}

// Bytes returns a part of what is being scanned, or nil for an empty string.
func (s *Scanner) Bytes() (field []byte) {
	if n := s.Number(); n > uint64(len(s.Rest)) {
		s.Rest, s.broken = nil, true
	} else if n > 0 {
		field, s.Rest = s.Rest[:n:n], s.Rest[n:]
	}
	return field
}

func (s *Scanner) Text() string { return string(s.Bytes()) }
func (s *Scanner) Flag() bool   { return s.Number() != 0 }
func (s *Scanner) More() bool   { return len(s.Rest) > 0 }

func (s *Scanner) node() (id uuid.UUID) {
	copy(id[:], s.Bytes())
	return id
}

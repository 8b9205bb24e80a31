package bridge

import "pgcast/internal/fair"

// From is whose share a message is counted against.
func (m *Message) From() fair.Sender {
	if !m.FromClient {
		return fair.Sender{Trusted: true}
	}
	return fair.Sender{Subject: m.Sender}
}

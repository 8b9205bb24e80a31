package tail

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"pgcast/bridge"
)

// Revocation asks for the permissions of some subscribers to be checked again.
type Revocation struct {
	// Subject is whose permissions, or nil for everybody's.
	Subject *string
	// Topic is the one topic that is meant. If it has no name, Matches says which are.
	Topic bridge.Topic
	// literals are the parts of the pattern between its wildcards.
	literals []string
}

func parseRevocation(m *bridge.Message) Revocation {
	r := Revocation{Topic: m.Topic, literals: strings.Split(cmp.Or(gjson.GetBytes(m.Payload, "pattern").Str, "%"), "%")}
	if subject := gjson.GetBytes(m.Payload, "subject"); subject.Type == gjson.String {
		r.Subject = &subject.Str
	}
	return r
}

// Matches reports whether a topic fits the revocation's pattern. With no pattern, every private topic does.
func (r Revocation) Matches(topic bridge.Topic) bool {
	return topic.Private && matches(r.literals, topic.Name)
}

// matches is realtime._pattern_matches, given the parts of the pattern between its wildcards.
func matches(literals []string, name string) bool {
	rest, found := strings.CutPrefix(name, literals[0])
	last := len(literals) - 1
	if last == 0 {
		return found && rest == ""
	}
	for i := 1; found && i < last; i++ {
		_, rest, found = strings.Cut(rest, literals[i])
	}
	return found && strings.HasSuffix(rest, literals[last])
}

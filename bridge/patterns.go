package bridge

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"
)

// revokedTopics returns which topics a revocation with no topic of its own is for: those of its pattern, or else all.
func revokedTopics(signal *Message) func(Topic) bool {
	literals := strings.Split(cmp.Or(gjson.GetBytes(signal.Payload, "pattern").Str, "%"), "%")
	return func(topic Topic) bool { return topic.Private && matches(literals, topic.Name) }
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

package tail

import (
	"github.com/tidwall/gjson"

	"pgcast/bridge"
)

// parseReload returns a test for the topics that a reload is for: those that fit a watch's template.
func parseReload(m *bridge.Message) func(bridge.Topic) bool {
	private := gjson.GetBytes(m.Payload, "private").Bool()
	var literals []string
	for _, literal := range gjson.GetBytes(m.Payload, "literals").Array() {
		literals = append(literals, literal.Str)
	}
	return func(topic bridge.Topic) bool {
		return topic.Private == private && len(literals) > 0 && matches(literals, topic.Name)
	}
}

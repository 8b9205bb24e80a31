package tail

import (
	"regexp"

	"github.com/tidwall/gjson"

	"pgcast/bridge"
)

// parseReload returns a test for the topics that a reload is for: those that fit a watch's template.
func parseReload(m *bridge.Message) func(bridge.Topic) bool {
	private := gjson.GetBytes(m.Payload, "private").Bool()
	pattern := gjson.GetBytes(m.Payload, "pattern").Str
	topics, err := regexp.Compile(pattern)
	return func(topic bridge.Topic) bool {
		// The definition of a real watch always gives a valid pattern.
		return err == nil && pattern != "" && topic.Private == private && topics.MatchString(topic.Name)
	}
}

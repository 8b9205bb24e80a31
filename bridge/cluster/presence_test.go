package cluster_test

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	"github.com/tidwall/gjson"

	"pgcast/internal/apptest"
)

// member is a client in the topic "room", which follows its presence as Phoenix's client does.
type member struct {
	*apptest.Socket
	// present has "key=state" by ref.
	present map[string]string
}

func enter(t *testing.T, node *apptest.Node, key string) *member {
	m := &member{node.Dial(apptest.V2), map[string]string{}}
	m.Join("room", "", object{"presence": object{"key": key, "enabled": true}})
	state := m.Expect("presence_state")
	eachEntry(state.Payload, func(ref, entry string) { m.present[ref] = entry })
	return m
}

func eachEntry(entries gjson.Result, use func(ref, entry string)) {
	for key, person := range entries.Map() {
		for _, meta := range person.Get("metas").Array() {
			use(meta.Get("phx_ref").Str, key+"="+meta.Get("at").Str)
		}
	}
}

func (m *member) track(at string) *member {
	m.Push("room", "presence", object{"event": "track", "payload": object{"at": at}})
	return m
}

func (m *member) sees() []string { return slices.Sorted(maps.Values(m.present)) }

// await follows changes, each of which must make sense, until exactly these entries are present.
func (m *member) await(t *testing.T, entries ...string) {
	t.Helper()
	for !slices.Equal(m.sees(), entries) {
		frame := m.Next()
		if frame.Event == "phx_reply" {
			continue
		}
		require.Equal(t, "presence_diff", frame.Event)
		eachEntry(frame.Payload.Get("joins"), func(ref, entry string) {
			require.NotContains(t, m.present, ref)
			m.present[ref] = entry
		})
		eachEntry(frame.Payload.Get("leaves"), func(ref, _ string) {
			require.Contains(t, m.present, ref)
			delete(m.present, ref)
		})
	}
}

func TestPresenceCrossesNodes(t *testing.T) {
	onEachBus(t, func(t *testing.T, c *cluster) {
		ann := enter(t, c.serve(), "ann").track("1")
		ann.await(t, "ann=1")
		b := c.serve()
		bob := enter(t, b, "bob")
		require.Equal(t, []string{"ann=1"}, bob.sees(), "the first state has the other node's members")
		bob.track("1")
		ann.track("2").await(t, "ann=2", "bob=1")
		bob.await(t, "ann=2", "bob=1")

		cat := enter(t, c.serve(), "cat")
		require.Equal(t, []string{"ann=2", "bob=1"}, cat.sees())
		require.NoError(t, ann.Conn.Close())
		cat.await(t, "bob=1")
		b.Stop()
		cat.await(t)
	})
}

// TestASilentNodeIsForgottenWithinElevenSeconds has the time that it takes.
func TestADeadNodesMembersLeave(t *testing.T) {
	onEachBus(t, func(t *testing.T, c *cluster) {
		doomed := c.serve()
		enter(t, doomed, "ann").track("1")
		bob := enter(t, c.serve(), "bob").track("1")
		bob.await(t, "ann=1", "bob=1")
		doomed.Kill()
		bob.await(t, "bob=1")
	})
}

func TestPresenceConvergesAfterAPartition(t *testing.T) {
	t.Parallel()
	// After a short one, those who left meanwhile must be found out. After a long one, everybody must come back.
	for _, length := range []string{"short", "long"} {
		t.Run(length, func(t *testing.T) {
			onEachBus(t, func(t *testing.T, c *cluster) {
				a, partition := c.serveBehindProxy()
				ann, leaver, b := enter(t, a, "ann").track("1"), enter(t, a, "leaver").track("1"), c.serve()
				bob := enter(t, b, "bob").track("1")
				ann.await(t, "ann=1", "bob=1", "leaver=1")
				bob.await(t, "ann=1", "bob=1", "leaver=1")

				heal := partition()
				require.NoError(t, leaver.Conn.Close())
				ann.track("2")
				bob.track("2")
				if a.AwaitOutput(`"dropped":`); length == "long" {
					ann.await(t, "ann=2")
					bob.await(t, "bob=2")
				}
				heal()
				ann.await(t, "ann=2", "bob=2")
				bob.await(t, "ann=2", "bob=2")
			})
		})
	}
}

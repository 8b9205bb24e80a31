package store

import (
	"os"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"pgcast/bridge"
	"pgcast/internal/database"
	"pgcast/internal/pgtest"
)

func TestMain(m *testing.M) { os.Exit(pgtest.Main(m)) }

type healthyTail struct{}

func (healthyTail) Health() error { return nil }
func (healthyTail) Wake()         {}

func TestAPanicInOneSendersCallbackLeavesTheOthersOfItsBatchAnswered(t *testing.T) {
	db := pgtest.New(t)
	config, err := database.ParseURL("url", db.URL)
	require.NoError(t, err)
	pool, err := database.NewPool(config, database.PoolOptions{Size: 1})
	require.NoError(t, err)
	t.Cleanup(pool.Close)

	s, answer := New(pool, healthyTail{}), make(chan error, 1)
	message := &bridge.Message{Topic: bridge.Topic{Name: "a", Private: true}, Event: "e", Payload: []byte("{}")}
	s.Save(message, 0, func(error) { panic("in done") })
	s.Save(message, 0, func(err error) { answer <- err })
	var running sync.WaitGroup
	running.Go(func() { s.Run(t.Context()) })
	t.Cleanup(running.Wait)

	require.NoError(t, <-answer)
	require.Equal(t, 2, pgtest.Value[int](db, "select count(*) from realtime.messages"))
}

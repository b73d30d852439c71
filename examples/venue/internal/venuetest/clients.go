package venuetest

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/netpath/client"
)

// Native returns a session of a trader's client with a shard, which goes past the gateway.
func Native(t testing.TB, v *local.Venue, shard, trader int) *client.Session {
	t.Helper()
	key, err := client.LoadKey(v.Config.Traders[trader].Key)
	if err != nil {
		t.Fatal(err)
	}
	session, err := client.Dial(t.Context(), client.Options{Addrs: v.Config.Shards[shard].Requests, Key: key})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = session.Close() })
	return session
}

// Database returns a connection to a venue's PostgreSQL.
func Database(t testing.TB, v *local.Venue) *pgx.Conn {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), v.Config.Reporter.Database)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	return conn
}

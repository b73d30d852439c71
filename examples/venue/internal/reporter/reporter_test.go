package reporter_test

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/spindle/spindle/appliance/admin"
	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/reporter"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
	"github.com/spindle/spindle/netpath/client"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// market is a venue of two lone nodes. Its stories run in order, since a database takes seconds to make.
type market struct {
	*local.Venue
	lastID int64
}

func TestReporter(t *testing.T) {
	m := &market{Venue: venuetest.Start(t, local.Options{
		Shards: 2, Lone: true, Database: true, WithoutGateway: true, Traders: []string{"ANA", "BEN"},
		Instruments: []config.Instrument{venuetest.Instrument(t, "AAPL", "0.01", "a"), venuetest.Instrument(t, "ES", "0.25", "b")},
	})}
	_ = t.Run("every kind of event has its rows", m.everyKind) &&
		t.Run("an instrument may be any bytes", m.anyInstrument) &&
		t.Run("trading goes on while a table is locked", m.lockedTable) &&
		t.Run("a second reporter doubles nothing", m.twoReporters) &&
		t.Run("kills in mid-transaction lose nothing", m.kills) &&
		t.Run("a new lineage waits for an operator, and other shards do not", m.newLineage) &&
		t.Run("so do events that are too old", m.tooOld)
}

// query returns each row as PostgreSQL writes a record.
func (m *market) query(t *testing.T, sql string) ([]string, error) {
	conn, err := pgx.Connect(t.Context(), m.Config.Reporter.Database)
	if err != nil {
		return nil, err
	}
	defer conn.Close(t.Context())
	rows, _ := conn.Query(t.Context(), "select r::text from ("+sql+") r") // CollectRows returns the error.
	return pgx.CollectRows(rows, pgx.RowTo[string])
}

func (m *market) await(t *testing.T, sql string, want ...string) {
	t.Helper()
	var got []string
	var err error
	defer func() {
		if t.Failed() {
			t.Logf("got %q, %v\nwant %q", got, err, want)
		}
	}()
	venuetest.Await(t, sql, func() bool {
		got, err = m.query(t, sql)
		return err == nil && slices.Equal(got, want)
	})
}

func (m *market) awaitTrades(t *testing.T, symbol string, count int) {
	t.Helper()
	m.await(t, fmt.Sprintf(`select count(*), count(distinct taker), (select count(*) from order_history where instrument = '%s')
		from trades where instrument = '%[1]s'`, symbol), fmt.Sprintf("(%d,%[1]d,%d)", count, 4*count))
}

func awaitLog(t *testing.T, p *local.Process, pattern string) (match []string) {
	t.Helper()
	venuetest.Await(t, pattern, func() bool {
		match = regexp.MustCompile(pattern).FindStringSubmatch(p.Log())
		return match != nil
	})
	return match
}

// trade returns once a shard has made so many trades, of three events each.
func (m *market) trade(t *testing.T, shard int, symbol string, count int) {
	t.Helper()
	session, order := venuetest.Native(t, m.Venue, shard, 0), exchange.Place{Price: 100, Quantity: 1}
	copy(order.Instrument[:], symbol)
	for sent := 0; sent < 2*count || session.InFlight() > 0; {
		for ; sent < 2*count && session.InFlight() < session.Window(); sent++ {
			m.lastID++
			order.ID, order.Side = m.lastID, []exchange.Side{exchange.Buy, exchange.Sell}[sent%2]
			_, err := client.Send(session, order)
			must(t, err)
		}
		_, err := session.Poll(t.Context(), time.Second, func(r *client.Reply) { must(t, r.Err()) })
		must(t, err)
	}
}

// another runs a reporter in this process, until the test ends.
func (m *market) another(t *testing.T, rejoin ...string) {
	o := reporter.Options{Log: slog.New(slog.NewTextHandler(t.Output(), nil)), Rejoin: make([]reporter.Rejoin, len(rejoin))}
	for i, text := range rejoin {
		must(t, o.Rejoin[i].UnmarshalText([]byte(text)))
	}
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	running.Go(func() {
		if err := reporter.Run(t.Context(), m.Config, o); err != nil {
			t.Error(err)
		}
	})
}

// lock keeps writers out of the table that a transaction fills last.
func (m *market) lock(t *testing.T) (unlock func()) {
	tx, err := venuetest.Database(t, m.Venue).Begin(t.Context())
	must(t, err)
	_, err = tx.Exec(t.Context(), "lock table order_history in share mode")
	must(t, err)
	return func() { must(t, tx.Rollback(context.Background())) }
}

func (m *market) awaitBlocked(t *testing.T, count int) {
	t.Helper()
	m.await(t, "select count(*) from pg_stat_activity where wait_event_type = 'Lock'", fmt.Sprintf("(%d)", count))
}

func call[Request client.Message](t *testing.T, session *client.Session, request Request) {
	t.Helper()
	_, err := client.Call[exchange.Ack](t.Context(), session, request)
	must(t, err)
}

func (m *market) everyKind(t *testing.T) {
	ana, ben, es := venuetest.Native(t, m.Venue, 1, 0), venuetest.Native(t, m.Venue, 1, 1), m.Config.Instruments[1].Symbol
	call(t, ana, exchange.Place{ID: 7, Instrument: es, Side: exchange.Sell, Price: 20_001, Quantity: 10})
	call(t, ana, exchange.Reduce{ID: 7, Quantity: 4})
	call(t, ben, exchange.Place{ID: 8, Instrument: es, Side: exchange.Buy, Price: 20_002, Quantity: 9, IOC: true})
	m.await(t, `select shard, event, instrument, maker, taker, maker_client, taker_client, taker_side, price_ticks, price, quantity from trades`,
		"(b,4,ES,7,8,1,2,buy,20001,5000.25,6)")
	m.await(t, `select event, kind, client, order_id, side, price, quantity, remaining, ioc, reason from order_history order by event, kind`,
		"(1,accepted,1,7,sell,5000.25,10,10,f,)",
		"(2,reduced,1,7,sell,5000.25,4,6,,)",
		"(3,accepted,2,8,buy,5000.50,9,9,t,)",
		"(4,maker_fill,1,7,sell,5000.25,6,0,,)",
		"(4,taker_fill,2,8,buy,5000.25,6,3,,)",
		"(5,cancelled,2,8,buy,5000.50,3,0,,ioc)")
	m.await(t, `select shard, next_event from positions order by shard`, "(a,1)", "(b,6)")
}

func (m *market) anyInstrument(t *testing.T) {
	for _, symbol := range []string{"\xff\xfe", "A\x00B", `A\x00B`, "';--", "ES", "AAPL"} {
		m.trade(t, 0, symbol, 1)
	}
	m.await(t, `select replace(instrument, '\', '/'), price from trades where shard = 'a' order by event`,
		"(/xff/xfe,)", "(A/x00B,)", "(A/x5cx00B,)", "(';--,)", "(ES,)", "(AAPL,1.00)")
}

func (m *market) lockedTable(t *testing.T) {
	unlock := m.lock(t)
	m.trade(t, 0, "LOCKED", 1)
	m.awaitBlocked(t, 1)
	m.trade(t, 0, "LOCKED", 9_999) // More events than the reporter holds.
	m.awaitTrades(t, "LOCKED", 0)
	unlock()
	m.awaitTrades(t, "LOCKED", 10_000)
	m.await(t, `select count(distinct reported_at) < 100 from trades where instrument = 'LOCKED'`, "(t)")
}

// The second starts while the first is in mid-transaction, as one would after a commit whose outcome it never learned.
func (m *market) twoReporters(t *testing.T) {
	conn := venuetest.Database(t, m.Venue)
	_, err := conn.Exec(t.Context(), `alter table trades drop constraint trades_pkey; alter table order_history drop constraint order_history_pkey`)
	must(t, err) // So that only the position guards them.
	unlock := m.lock(t)
	m.trade(t, 0, "TWICE", 1)
	m.awaitBlocked(t, 1)
	m.another(t)
	m.awaitBlocked(t, 2)
	unlock()
	for i := range 3 {
		m.awaitTrades(t, "TWICE", 1+100*i)
		unlock = m.lock(t)
		m.trade(t, 0, "TWICE", 100)
		m.awaitBlocked(t, 2)
		unlock()
	}
	m.awaitTrades(t, "TWICE", 301)
}

func (m *market) kills(t *testing.T) {
	for i, victim := range []*local.Process{m.Reporter, m.Postgres} {
		unlock := m.lock(t)
		m.trade(t, 0, "KILLED", 100)
		m.awaitBlocked(t, 1)
		if victim.Kill(); victim == m.Reporter {
			unlock()
		}
		m.trade(t, 0, "KILLED", 100)
		must(t, victim.Start(t.Context()))
		m.awaitTrades(t, "KILLED", 200*(i+1))
	}
}

func (m *market) newLineage(t *testing.T) {
	node := m.Shards[1].Nodes[0]
	node.Kill()
	m.trade(t, 0, "OTHER", 1)
	m.awaitTrades(t, "OTHER", 1)
	// It comes back empty, and for the next story forgetful.
	data := filepath.Join(filepath.Dir(m.ConfigPath), "shards", node.Name)
	text, err := os.ReadFile(data + ".toml")
	must(t, err)
	must(t, os.WriteFile(data+".toml", []byte(strings.NewReplacer("keep_whole_journal = true", "feed_events = 1024", "segment_mib = 4", "segment_mib = 1").Replace(string(text))), 0o600))
	must(t, os.RemoveAll(data))
	must(t, node.Start(t.Context()))
	m.trade(t, 1, "ANEW", 5)
	cure := awaitLog(t, m.Reporter, `--rejoin (b:\w+:)EVENT`)[1] + "1"
	m.awaitTrades(t, "ANEW", 0)
	for range 2 { // The second time it must not go back.
		t.Run("rejoin", func(t *testing.T) {
			must(t, m.Reporter.Stop())
			m.another(t, cure)
			m.trade(t, 1, "ANEW", 1)
			m.await(t, fmt.Sprintf("select count(*) from trades where taker = %d", m.lastID), "(1)")
		})
	}
	m.awaitTrades(t, "ANEW", 7)
	m.await(t, `select count(distinct lineage) from trades where shard = 'b'`, "(2)")
}

func (m *market) tooOld(t *testing.T) {
	key, err := admin.LoadKey(m.Config.Operator.AdminKey)
	must(t, err)
	for range 2 { // A node trims its journal up to the older of two snapshots.
		m.trade(t, 1, "TRIMMED", 10_000)
		_, err = admin.Node{Addr: m.Config.Shards[1].Admins[0], Key: key}.Snapshot(t.Context())
		must(t, err)
	}
	must(t, m.Reporter.Start(t.Context()))
	cure := awaitLog(t, m.Reporter, `no longer has events 22 to .* --rejoin (b:\w+:(\d+))`)
	m.awaitTrades(t, "TRIMMED", 0)
	must(t, m.Reporter.Stop())
	m.another(t, cure[1])
	m.await(t, `select min(event), max(event) from order_history where instrument = 'TRIMMED'`, "("+cure[2]+",60021)")
}

package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"os/exec"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/netpath/frame"
	"github.com/spindle/spindle/internal/netpath/wire"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/client"
)

// nft runs a script in a namespace, and returns what it printed.
func nft(t *testing.T, in *testenv.Namespace, script string) string {
	t.Helper()
	var output bytes.Buffer
	cmd := exec.Command(testenv.Tool(t, "nft"), "-f", "-")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(script), &output, &output
	must(t, in.Start(cmd))
	if err := cmd.Wait(); err != nil {
		t.Fatalf("nft: %v\n%s", err, &output)
	}
	return output.String()
}

// The rules are on the client's side, since XDP takes the node's frames before nftables sees them.
const lossRules = `table inet loss {
	chain in { type filter hook input priority 0; iifname "client0" meta l4proto udp numgen random mod 10 0 counter drop; }
	chain out { type filter hook output priority 0; oifname "client0" meta l4proto udp numgen random mod 10 0 counter drop; }
}`

func TestRootLossDoublingAndReorderingChangeNothing(t *testing.T) {
	testenv.Slow(t)
	eachFlow(t, func(t *testing.T, f flow) {
		inside, outside := testenv.VethPair(t)
		nft(t, outside, lossRules)
		dir, free := t.TempDir(), netip.AddrPortFrom(inside.Addr, 0)
		for _, command := range []string{"init " + dir + "/k", "add client 1 --dir " + dir + "/k", "add node a --dir " + dir + "/k"} {
			here.run(t, strings.Fields("keys "+command)...)
		}
		config := writeFile(t, dir, "c.toml", "node_key = \"k/node-a.key\"\npacket_path = \"xdp\"\nfeed_multicast = \"239.1.2.3:7500\"\n")
		node := startNode(t, &child.Node{
			Program: program, Args: []string{"--data", diskDir(t), "--config", config}, Listen: free, Feed: free, Admin: free, Launch: inside.Start,
		})
		var requests netip.AddrPort
		var feeds []*client.Subscriber
		outside.Do(func() {
			requests = testenv.Relay(t, node.Listen, testenv.Unreliable(1, false))
			for _, o := range []client.FeedOptions{
				{Addrs: []netip.AddrPort{testenv.Relay(t, node.Feed, testenv.Unreliable(2, false))}},
				{Addrs: []netip.AddrPort{testenv.Relay(t, node.Feed, testenv.Unreliable(3, false))}},
				{Addrs: []netip.AddrPort{node.Feed}},
				{Addrs: []netip.AddrPort{node.Feed}, Multicast: netip.MustParseAddrPort("239.1.2.3:7500")},
			} {
				feed, err := client.Subscribe(t.Context(), o)
				must(t, err)
				t.Cleanup(func() { _ = feed.Close() })
				feeds = append(feeds, feed)
			}
		})
		seen := make([][]byte, len(feeds))
		var reading sync.WaitGroup
		defer reading.Wait()
		for i, feed := range feeds {
			reading.Go(func() { seen[i] = readTrades(t, feed, f.trades) })
		}
		launcher(outside.Start).trade(t, f, "--to", requests.String(), "--feed", node.Feed.String(), "--key", dir+"/k/client-1.key")
		reading.Wait()
		for i := range seen {
			if !bytes.Equal(seen[i], seen[0]) {
				t.Errorf("subscriber %d saw other bytes than the first", i)
			}
		}
		if rules := nft(t, outside, "list ruleset"); len(regexp.MustCompile(`packets \d{3,}`).FindAllString(rules, -1)) != 2 {
			t.Errorf("too little was lost:\n%s", rules)
		}
	})
}

// readTrades checks a feed against a file of trades, and returns the bytes of its events.
func readTrades(t *testing.T, feed *client.Subscriber, want []byte) (raw []byte) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	for _, line := range strings.Split(strings.TrimSpace(string(want)), "\n")[1:] {
		event, err := feed.Next(ctx)
		for ; err == nil && event.Type != (exchange.Trade{}).TypeID(); event, err = feed.Next(ctx) {
			raw = append(raw, event.Bytes...)
		}
		trade, _ := client.Decode[exchange.Trade](event.Payload)
		if got := fmt.Sprintf("%v,%d,%d,%d,%d", trade.Instrument, trade.Maker, trade.Taker, trade.Price, trade.Quantity); err != nil || got != line {
			t.Errorf("event %d is %s (%v), want %s", event.Number, got, err, line)
			break
		}
		raw = append(raw, event.Bytes...)
	}
	return raw
}

func (n keyedNode) dial(id int, addr netip.AddrPort) (*client.Session, error) {
	key, err := client.LoadKey("spindle-keys/client-" + strconv.Itoa(id) + ".key")
	if err != nil {
		return nil, err
	}
	return client.Dial(n.t.Context(), client.Options{Addrs: []netip.AddrPort{addr}, Key: key, Window: 1024})
}

func rest(ctx context.Context, s *client.Session, id int64) error {
	ack, err := client.Call[exchange.Ack](ctx, s, exchange.Place{ID: id, Price: 1, Quantity: id, Instrument: exchange.Instrument{'A'}, Side: exchange.Buy})
	if err == nil && ack.Open != id {
		err = fmt.Errorf("order %d was answered by %+v", id, ack)
	}
	return err
}

func TestAThousandClientsAreAllServed(t *testing.T) {
	const clients, orders = 1000, 20
	n := startKeyedNode(t)
	n.do("keys add client 1001-2000", "keys push --admin ADDR")
	before := n.status().Committed
	var open, done sync.WaitGroup
	open.Add(clients)
	for id := range clients {
		done.Go(func() {
			s, err := n.dial(1001+id, n.Listen)
			open.Done()
			if open.Wait(); err == nil {
				defer s.Detach() //nolint:errcheck // It only closes sockets.
			}
			for order := int64(1); order <= orders && err == nil; order++ {
				err = rest(t.Context(), s, order) // Ids belong to the client, so one that was taken for another would be rejected.
			}
			if err != nil {
				t.Errorf("client %d: %v", id, err)
			}
		})
	}
	if done.Wait(); n.status().Committed-before != clients*(1+orders) {
		t.Errorf("%d inputs", n.status().Committed-before)
	}
}

// mangler makes datagrams of random bytes, and from those that a real client has sent.
type mangler struct {
	*rand.Rand
	mu       sync.Mutex
	recorded [][]byte
}

func (m *mangler) record(toServer bool, datagram []byte) [][]byte {
	m.mu.Lock()
	defer m.mu.Unlock()
	if toServer {
		m.recorded = append(m.recorded, datagram)
	}
	return [][]byte{datagram}
}

func (m *mangler) next(b []byte) []byte {
	m.mu.Lock()
	b = append(b[:0], m.recorded[m.IntN(len(m.recorded)-1)]...) // The node may not have had the last.
	m.mu.Unlock()
	noise := func(size int) {
		for size += len(b); len(b) < size; {
			b = binary.LittleEndian.AppendUint64(b, m.Uint64())
		}
		b = b[:min(size, frame.MaxDatagram)]
	}
	switch m.IntN(8) {
	case 0: // As it was.
	case 1:
		b = b[:0]
		noise(m.IntN(1 << m.IntN(12)))
	case 2:
		b = b[:m.IntN(len(b))]
	case 3:
		b = b[:m.IntN(len(b))]
		noise(m.IntN(200))
	case 4:
		b[3], b = 0, b[:len(b)-wire.SignatureSize]
	case 5:
		b[24]++ // The next number.
	default:
		for range 1 + m.IntN(3) {
			b[m.IntN(len(b))] ^= 1 << m.IntN(8)
		}
	}
	return b
}

func TestAMillionBadDatagramsChangeNothing(t *testing.T) {
	n, m := startKeyedNode(t), &mangler{Rand: rand.New(rand.NewPCG(5, 0))}
	admin, err := keys.LoadAdmin("spindle-keys/reader-mon.key")
	must(t, err)
	status := func() adminapi.Status {
		s, err := adminapi.Client{Admin: n.Admin, TLS: admin.ClientTLS()}.Status(t.Context())
		must(t, err)
		return s
	}
	before := status().Committed
	closed, err := n.dial(8, testenv.Relay(t, n.Listen, m.record))
	must(t, err)
	must(t, rest(t.Context(), closed, 1))
	must(t, closed.Close())
	trader, err := n.dial(7, testenv.Relay(t, n.Listen, m.record))
	must(t, err)
	defer trader.Close()

	conn, err := net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(n.Listen))
	must(t, err)
	var listening sync.WaitGroup
	defer listening.Wait()
	defer conn.Close()
	listening.Go(func() {
		for b := make([]byte, 2048); ; {
			size, err := conn.Read(b)
			if err != nil {
				return
			}
			if h, _, _ := wire.ParseHeader(b[:size]); h.Flags&wire.Signed == 0 && size > wire.HeaderSize || size > wire.HeaderSize+wire.SignatureSize {
				t.Errorf("a stranger got %d bytes of kind %d", size, h.Kind)
				return
			}
		}
	})
	var orders int64
	for s, b := status(), []byte(nil); s.Malformed+s.Denied+s.Challenged+s.Refused < 1_000_000; s = status() {
		for i := range 50_000 {
			b = m.next(b)
			if _, err := conn.Write(b); i%250 == 0 {
				orders++
				must(t, err)
				must(t, rest(t.Context(), trader, orders))
			}
		}
	}
	if got, want := status().Committed-before, uint64(4+orders); got != want {
		t.Errorf("%d inputs, of which the real clients sent %d", got, want)
	}
	must(t, n.Stop())
}

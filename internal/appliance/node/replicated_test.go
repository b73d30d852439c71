package node_test

import (
	"log/slog"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/node"
	"github.com/spindle/spindle/internal/exchange/orders"
	"github.com/spindle/spindle/internal/ha"
	"github.com/spindle/spindle/internal/keys"
	"github.com/spindle/spindle/internal/testenv"
	"github.com/spindle/spindle/netpath/client"
)

// keyedCluster starts a primary, a standby and a witness in this process, with keys.
func keyedCluster(t *testing.T, arrange func(config.Config) config.Config) (nodes []*node.Node, key *client.Key) {
	testenv.Slow(t)
	dir := filepath.Join(t.TempDir(), "keys")
	authority, err := keys.Init(dir)
	must(t, err)
	defer authority.Close()
	holders := []keys.Holder{{Role: keys.RoleClient, Name: "1"}, {Role: keys.RoleOperator, Name: "ana"}}
	for _, name := range []string{"a", "b", "c"} {
		holders = append(holders, keys.Holder{Role: keys.RoleNode, Name: name})
	}
	_, err = authority.Add(holders, time.Now().AddDate(1, 0, 0))
	must(t, err)
	operator, err := keys.LoadAdmin(dir + "/operator-ana.key")
	must(t, err)
	key, err = client.LoadKey(dir + "/client-1.key")
	must(t, err)

	var remotes []adminapi.Client
	patient := config.Interval{Duration: time.Minute} // A change of the record allocates.
	for i, role := range []ha.Role{ha.Replica, ha.Replica, ha.Witness} {
		c := onFreePorts(t)
		c.Log = slog.New(slog.DiscardHandler)
		c.NodeKey = dir + "/node-" + holders[2+i].Name + ".key"
		c.Cluster = &config.Cluster{Listen: c.Listen, Role: role, AckTimeout: patient, FailoverTimeout: patient, StallTimeout: patient}
		nodes = append(nodes, start(t, arrange(c), exchange.New))
		remotes = append(remotes, adminapi.Client{Admin: nodes[i].Status().Admin, TLS: operator.ClientTLS()})
	}
	_, err = adminapi.InitCluster(t.Context(), remotes, nil)
	must(t, err)
	return nodes, key
}

func fused(c config.Config) config.Config { return c }

// The count is for the whole process: the three nodes, their links, the client and a subscriber.
func TestAReplicatedOrderAllocatesNothing(t *testing.T) {
	const warmUp, perRound, rounds = 100_000, 10_000, 60 // They cross segments.
	// No order causes these: the runtime's own, and those of Raft's two heartbeats a second.
	const runtimeOwn, eachSecond = 300, 300
	for name, arrange := range map[string]func(config.Config) config.Config{"fused": fused, "apart": apart} {
		t.Run(name, func(t *testing.T) {
			nodes, key := keyedCluster(t, arrange)
			var trader trader
			trader.connect(t, nodes[0].Status().Listen, key)
			counts := make([]uint64, rounds)
			var all uint64
			var took time.Duration
			must(t, orders.Generated(1, warmUp+rounds*perRound).Each(func(source orders.Source) error {
				trader.trade(t, source, warmUp)
				began := time.Now()
				for i := range counts {
					var before, after runtime.MemStats
					runtime.ReadMemStats(&before)
					trader.trade(t, source, perRound)
					runtime.ReadMemStats(&after)
					counts[i] = after.Mallocs - before.Mallocs
					all, took = all+counts[i], time.Since(began)
				}
				return nil
			}))
			t.Logf("%d allocations in %v; in each round of %d orders: %v", all, took, perRound, counts)
			if slices.Min(counts) > 0 || float64(all) > runtimeOwn+eachSecond*took.Seconds() || trader.events == 0 {
				t.Errorf("orders allocate, or none of them caused an event (%d)", trader.events)
			}
			testenv.Await(t, "the standby to apply them all", func() bool { return nodes[1].Status().Applied > warmUp+rounds*perRound })
		})
	}
}

func TestAnIdleClusterMakesLittleGarbage(t *testing.T) {
	const most = 20_000 // Bytes a second, for all three nodes.
	keyedCluster(t, fused)
	time.Sleep(500 * time.Millisecond) // For the last of the start.
	var before, after runtime.MemStats
	began := time.Now()
	runtime.ReadMemStats(&before)
	time.Sleep(3 * time.Second)
	runtime.ReadMemStats(&after)
	rate := float64(after.TotalAlloc-before.TotalAlloc) / time.Since(began).Seconds()
	if t.Logf("%.0f bytes a second", rate); rate >= most {
		t.Errorf("that is over %d", most)
	}
}

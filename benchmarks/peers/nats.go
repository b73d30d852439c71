//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

const natsServer program = "nats-server"

// A lone server syncs each message by itself, except those of an atomic batch. So one client holds
// back what comes due while a write is in flight, and sends it as one. Under a light load that costs
// more than it saves.
var natsAlone = peer{
	name: "NATS JetStream", nodes: 1, version: natsServer.version, start: startNATS, single: natsPlain,
	saturated: []client{
		{protocol: natsAtomic, connections: 1, depth: 2000, writes: 2},
		{protocol: natsAtomic, connections: 1, depth: 8000, writes: 2},
		{protocol: natsAtomic, connections: 1, depth: 20000, writes: 2},
	},
	scheduled: []client{
		{protocol: natsAtomic, connections: 1, depth: maxAtomicBatch, writes: 1},
		{protocol: natsPlain, connections: 1, depth: 128, writes: 128},
	},
}

// A cluster syncs its Raft log once for all the messages that wait, however they were published.
var natsCluster = peer{
	name: "NATS JetStream", nodes: 3, version: natsServer.version, start: startNATS, single: natsPlain,
	saturated: []client{
		{protocol: natsFast, connections: 1, depth: 4000, writes: 4},
		{protocol: natsFast, connections: 1, depth: 16000, writes: 4},
		{protocol: natsPlain, connections: 1, depth: 4000, writes: 8},
		{protocol: natsAtomic, connections: 1, depth: 4000, writes: 4},
	},
	scheduled: []client{
		{protocol: natsPlain, connections: 1, depth: 8000, writes: 8000},
		{protocol: natsFast, connections: 1, depth: 8000, writes: 2},
	},
}

const maxAtomicBatch = 10000

const natsConfig = `
server_name: %[1]q
listen: %[2]q
ping_interval: "1h" # The client does not answer pings.
jetstream {
	store_dir: %[3]q
	sync_interval: always
	limits { batch { max_msgs: %[4]d } }
}
`

// Routes are not compressed by default.
const natsClusterConfig = `cluster { name: peers, listen: %q, routes: ["nats://%s"] }`

func startNATS(g *group, nodes int) (s system, _ error) {
	path, err := natsServer.path()
	if err != nil {
		return s, err
	}
	addresses, err := freeAddresses(2 * nodes)
	if err != nil {
		return s, err
	}
	clients, routes := addresses[:nodes], addresses[nodes:]
	for i, address := range clients {
		name := fmt.Sprint("node", i)
		config := fmt.Sprintf(natsConfig, address, address, name, maxAtomicBatch)
		if nodes > 1 {
			config += fmt.Sprintf(natsClusterConfig, routes[i], strings.Join(routes, `", "nats://`))
		}
		if err := os.WriteFile(filepath.Join(g.dir, name+".conf"), []byte(config), 0o600); err != nil {
			return s, err
		}
		if err := g.start(path, "--config", name+".conf"); err != nil {
			return s, err
		}
	}
	err = g.await("a stream with a leader", func() error {
		info, err := streamInfo(g.ctx, clients[0], time.Second, func(ctx context.Context, js jetstream.JetStream) (jetstream.Stream, error) {
			return js.CreateStream(ctx, jetstream.StreamConfig{
				Name: natsSubject, Storage: jetstream.FileStorage, Replicas: nodes, AllowAtomicPublish: true, AllowBatchPublish: true,
			})
		})
		if err == nil {
			s.address, err = streamLeader(info, clients)
		}
		return err
	})
	s.held = func() (int, error) {
		info, err := streamInfo(g.ctx, s.address, patience, func(ctx context.Context, js jetstream.JetStream) (jetstream.Stream, error) {
			return js.Stream(ctx, natsSubject)
		})
		if err != nil {
			return 0, err
		}
		return int(info.State.Msgs), nil
	}
	return s, err
}

// streamLeader returns where a client saves a hop. Each server is named for its address.
func streamLeader(info *jetstream.StreamInfo, servers []string) (string, error) {
	if len(servers) == 1 {
		return servers[0], nil
	}
	c := info.Cluster
	if c == nil || !slices.Contains(servers, c.Leader) || len(c.Replicas) != len(servers)-1 ||
		slices.ContainsFunc(c.Replicas, func(p *jetstream.PeerInfo) bool { return !p.Current }) {
		return "", errors.New("not every server has joined it")
	}
	return c.Leader, nil
}

func streamInfo(ctx context.Context, address string, timeout time.Duration,
	open func(context.Context, jetstream.JetStream) (jetstream.Stream, error),
) (*jetstream.StreamInfo, error) {
	conn, err := nats.Connect(address, nats.NoReconnect())
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	stream, err := open(ctx, js)
	if err != nil {
		return nil, err
	}
	return stream.CachedInfo(), nil
}

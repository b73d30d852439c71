//go:build linux

package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"path/filepath"
	"runtime/debug"
	"strconv"
	"sync/atomic"

	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
)

// nodeCommand is how this program starts itself as a node.
type nodeCommand string

const (
	raftNode       nodeCommand = "raft-node"        // Each message is one entry.
	packedRaftNode nodeCommand = "packed-raft-node" // All the messages of one read are.
)

// raftBatch is the largest MaxAppendEntries that the library accepts.
const raftBatch = 1024

// run serves until it is killed. Its name is its place among the members.
func (command nodeCommand) run(name, listen string, members []string) error {
	debug.SetGCPercent(400) // The heap is small, so the default would collect all the time.
	machine := counter{packs: command == packedRaftNode}
	node, err := openRaft(name, members, &machine)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", listen)
	if err != nil {
		return err
	}
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		go machine.serve(node, conn)
	}
}

func openRaft(name string, members []string, machine *counter) (*raft.Raft, error) {
	var all raft.Configuration
	var own string
	for i, address := range members {
		all.Servers = append(all.Servers, raft.Server{ID: raft.ServerID(strconv.Itoa(i)), Address: raft.ServerAddress(address)})
		if strconv.Itoa(i) == name {
			own = address
		}
	}
	if own == "" {
		return nil, fmt.Errorf("there is no member %q", name)
	}
	config := raft.DefaultConfig()
	config.LocalID, config.LogLevel = raft.ServerID(name), "error"
	config.MaxAppendEntries, config.BatchApplyCh = raftBatch, true // The largest group commit.
	config.SnapshotThreshold = math.MaxUint64                      // No trial pays for compaction.
	config.LeaderLeaseTimeout = config.HeartbeatTimeout            // A busy machine must not depose the leader.

	if err := os.Mkdir("node"+name, 0o700); err != nil {
		return nil, err
	}
	store, err := raftboltdb.New(raftboltdb.Options{Path: filepath.Join("node"+name, "raft.db"), BoltOptions: &bbolt.Options{
		NoFreelistSync: true, FreelistType: bbolt.FreelistMapType, // Fewer pages in a commit, which still syncs.
		InitialMmapSize: 4 << 30, // Mapping the file again stops every transaction.
	}})
	if err != nil {
		return nil, err
	}
	cached := 32 * raftBatch
	if machine.packs {
		cached = raftBatch // Each may have 128 KiB.
	}
	log, err := raft.NewLogCache(cached, store) // Replication reads what is in flight from memory.
	if err != nil {
		return nil, err
	}
	transport, err := raft.NewTCPTransport(own, nil, 3, patience, os.Stderr) // With two RPCs in flight, as its docs advise.
	if err != nil {
		return nil, err
	}
	snapshots := raft.NewDiscardSnapshotStore()
	if err := raft.BootstrapCluster(config, log, store, snapshots, transport, all); err != nil {
		return nil, err
	}
	return raft.NewRaft(config, machine, log, store, snapshots, transport)
}

var _ raft.BatchingFSM = (*counter)(nil)

// counter is the state machine. It answers the one client itself, which saves waiting on futures.
type counter struct {
	packs   bool
	applied atomic.Int64
	client  atomic.Pointer[net.Conn]
}

// serve never answers an entry that the library refuses, so its trial fails.
func (c *counter) serve(node *raft.Raft, conn net.Conn) {
	defer conn.Close()
	if binary.Write(conn, binary.BigEndian, raftStatus{node.State() == raft.Leader, c.applied.Load()}) != nil {
		return
	}
	for in := bufio.NewReaderSize(conn, raftBatch*len(message)); ; {
		count := 1
		if _, err := in.Peek(len(message)); err == nil && c.packs {
			count = in.Buffered() / len(message) // Well within raft.SuggestedMaxDataSize.
		}
		entry := make([]byte, count*len(message))
		if _, err := io.ReadFull(in, entry); err != nil {
			return
		}
		c.client.Store(&conn)
		node.Apply(entry, 0)
	}
}

func (c *counter) ApplyBatch(entries []*raft.Log) []any {
	n := 0
	for _, e := range entries {
		if e.Type == raft.LogCommand {
			n += len(e.Data) / len(message)
		}
	}
	c.applied.Add(int64(n))
	if client := c.client.Load(); client != nil {
		_, _ = (*client).Write(make([]byte, n)) // A client that has gone needs no answer.
	}
	return make([]any, len(entries))
}

func (c *counter) Apply(entry *raft.Log) any { return c.ApplyBatch([]*raft.Log{entry})[0] }

func (*counter) Snapshot() (raft.FSMSnapshot, error) { return nil, errors.ErrUnsupported }

func (*counter) Restore(io.ReadCloser) error { return errors.ErrUnsupported }

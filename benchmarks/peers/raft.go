//go:build linux

package main

import (
	"bufio"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime/debug"
	"strconv"
	"strings"
	"time"
)

// raftPeer's depths are multiples of the most entries that the library stores at once.
func raftPeer(nodes int) peer {
	return peer{
		name: "hashicorp/raft", nodes: nodes, version: raftVersion, start: raftNode.start, single: raftApply,
		saturated: []client{
			{protocol: raftApply, connections: 1, depth: 4 * raftBatch, writes: 4},
			{protocol: raftApply, connections: 1, depth: 2 * raftBatch, writes: 2},
			{protocol: raftApply, connections: 1, depth: 16 * raftBatch, writes: 16},
		},
		scheduled: []client{{protocol: raftApply, connections: 1, depth: 8 * raftBatch, writes: 8 * raftBatch}},
	}
}

// packedRaftPeer has a group commit of its own in front of the library's.
func packedRaftPeer(nodes int) peer {
	p := raftPeer(nodes)
	p.name, p.start = p.name+" packed", packedRaftNode.start
	p.saturated[1] = client{protocol: raftApply, connections: 1, depth: 64 * raftBatch, writes: 64}
	return p
}

// raftApply is the least protocol that the library could be given. A node sends its raftStatus. Then
// the client sends bare messages, and the node a zero byte for each that is committed and applied.
var raftApply = protocol{
	name:   "Apply",
	greet:  func(conn *bufio.ReadWriter) error { return binary.Read(conn, binary.BigEndian, &raftStatus{}) },
	encode: repeat(message[:]),
	decode: func(in []byte) (used, answered int, _ error) { return len(in), len(in), nil },
}

type raftStatus struct {
	Leads   bool
	Applied int64
}

func raftVersion() (string, error) {
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, module := range info.Deps {
			if module.Path == "github.com/hashicorp/raft" {
				return strings.TrimPrefix(module.Version, "v"), nil
			}
		}
	}
	return "", errors.New("this program does not know its modules: build it with go build")
}

func (command nodeCommand) start(g *group, nodes int) (s system, _ error) {
	self, err := os.Executable()
	if err != nil {
		return s, err
	}
	addresses, err := freeAddresses(2 * nodes)
	if err != nil {
		return s, err
	}
	clients, members := addresses[:nodes], addresses[nodes:]
	for i, address := range clients {
		if err := g.start(self, append([]string{string(command), strconv.Itoa(i), address}, members...)...); err != nil {
			return s, err
		}
	}
	err = g.await("a leader", func() error {
		s.address = ""
		for _, address := range clients {
			status, err := askRaft(address)
			if err != nil {
				return err
			} else if status.Leads {
				s.address = address
			}
		}
		if s.address == "" {
			return errors.New("none is elected")
		}
		return nil
	})
	s.held = func() (int, error) {
		status, err := askRaft(s.address)
		if err == nil && !status.Leads {
			err = fmt.Errorf("%s no longer leads", s.address)
		}
		return int(status.Applied), err
	}
	return s, err
}

func askRaft(address string) (status raftStatus, _ error) {
	conn, err := net.DialTimeout("tcp", address, patience)
	if err != nil {
		return status, err
	}
	defer conn.Close()
	if err = conn.SetDeadline(time.Now().Add(patience)); err == nil {
		err = binary.Read(conn, binary.BigEndian, &status)
	}
	return status, err
}

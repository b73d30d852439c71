//go:build linux

package main

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
)

const redisServer program = "redis-server"

// Redis syncs once for all that it has read in a turn of its loop, and reads about 16 KiB from each
// connection in a turn. So large batches take many connections.
var redisPeer = peer{
	name: "Redis", nodes: 1, version: redisServer.version, start: startRedis, single: redisSet,
	saturated: []client{
		{protocol: redisSet, connections: 50, depth: 100, writes: 1},
		{protocol: redisSet, connections: 10, depth: 100, writes: 1},
		{protocol: redisSet, connections: 50, depth: 200, writes: 2},
		{protocol: redisSet, connections: 200, depth: 100, writes: 1},
		{protocol: redisSet, connections: 200, depth: 200, writes: 2},
	},
	scheduled: []client{{protocol: redisSet, connections: 100, depth: 100, writes: 100}},
}

// setCommand always has the same key, which is the least work that Redis can log.
var setCommand = fmt.Appendf(nil, "*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$%d\r\n%s\r\n", len(message), message[:])

var redisSet = protocol{name: "SET", encode: repeat(setCommand), decode: decodeRedis}

func repeat(request []byte) func([]byte, int) []byte {
	return func(out []byte, count int) []byte {
		for range count {
			out = append(out, request...)
		}
		return out
	}
}

func decodeRedis(in []byte) (used, answered int, _ error) {
	const ok = "+OK\r\n"
	for ; len(in)-used >= len(ok); used, answered = used+len(ok), answered+1 {
		if !bytes.HasPrefix(in[used:], []byte(ok)) {
			return 0, 0, fmt.Errorf("it answered %.200q", in[used:])
		}
	}
	return used, answered, nil
}

func startRedis(g *group, _ int) (s system, _ error) {
	path, err := redisServer.path()
	if err != nil {
		return s, err
	}
	addresses, err := freeAddresses(1)
	if err != nil {
		return s, err
	}
	s.address = addresses[0]
	host, port, _ := net.SplitHostPort(s.address)
	err = g.start(path, "--bind", host, "--port", port, "--loglevel", "warning",
		"--appendonly", "yes", "--appendfsync", "always",
		"--save", "", "--auto-aof-rewrite-percentage", "0", // Either would fork, and compete for the disk.
		"--latency-tracking", "no", "--slowlog-log-slower-than", "-1")
	if err != nil {
		return s, err
	}
	s.held = func() (int, error) {
		// It has the commands as they were sent, after one SELECT, which is shorter.
		info, err := os.Stat(filepath.Join(g.dir, "appendonlydir", "appendonly.aof.1.incr.aof"))
		if err != nil {
			return 0, err
		}
		return int(info.Size()) / len(setCommand), nil
	}
	return s, g.await("the append-only file of Redis 7 or later", func() error {
		_, err := s.held() // Redis listens before it makes the file.
		return err
	})
}

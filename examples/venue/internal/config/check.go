package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"regexp"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/password"
)

var (
	shardName = regexp.MustCompile(`^[a-z0-9_]{1,16}$`)
	compID    = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$`)
	symbol    = regexp.MustCompile(`^[!-\[\]-~]+\x00*$`)
)

func checkCompID(id string) error {
	if !compID.MatchString(id) {
		return fmt.Errorf("comp_id %.80q: use 1 to 64 of A-Z, a-z, 0-9 and, after the first, . _ -", id)
	}
	return nil
}

func (g *Gateway) check() error {
	err := checkCompID(g.CompID)
	switch patience := time.Duration(g.Patience); {
	case !g.Listen.IsValid():
		err = errors.New(`listen is empty: give an address and a port, such as "127.0.0.1:9878"`)
	case g.Data == "":
		err = errors.New("data is empty: name a directory, or leave the key out")
	case (g.Certificate == "") != (g.Key == ""):
		err = errors.New("TLS needs both certificate and key: give the other too")
	case patience < 10*time.Millisecond || patience > time.Hour:
		err = fmt.Errorf(`patience is %v: use from "10ms" to "1h"`, patience)
	}
	if err != nil {
		return fmt.Errorf("[gateway]: %w", err)
	}
	return nil
}

// checkEach checks the entries of an array of tables, and names the first that is wrong.
func checkEach[Entry any](table string, entries []Entry, most int, name func(Entry) string, check func(Entry) error) error {
	if len(entries) == 0 || len(entries) > most {
		return fmt.Errorf("there are %d of [[%s]]: give from 1 to %d", len(entries), table, most)
	}
	first := map[string]int{}
	for i, entry := range entries {
		err := check(entry)
		if other, taken := first[name(entry)]; taken {
			err = fmt.Errorf("number %d has that name too: rename or remove one", other+1)
		}
		if err != nil {
			return fmt.Errorf("[[%s]] number %d (%.80q): %w", table, i+1, name(entry), err)
		}
		first[name(entry)] = i
	}
	return nil
}

func (v *Venue) checkShards() error {
	udp, tcp := owners{}, owners{v.Gateway.Listen: "the gateway's listen"}
	return checkEach("shard", v.Shards, MaxShards, func(s Shard) string { return s.Name }, func(s Shard) error {
		switch replicas := len(s.Requests); {
		case !shardName.MatchString(s.Name):
			return errors.New("name: use 1 to 16 of a-z, 0-9 and _")
		case replicas == 0 || replicas > MaxReplicas:
			return fmt.Errorf("requests has %d addresses: give one for each replica, from 1 to %d", replicas, MaxReplicas)
		case len(s.Feeds) != replicas || len(s.Admins) != replicas:
			return fmt.Errorf("it has %d requests, %d feeds and %d admins: give one of each for every replica", replicas, len(s.Feeds), len(s.Admins))
		}
		return cmp.Or(udp.claim(s.Requests, "requests", s.Name), udp.claim(s.Feeds, "feeds", s.Name), tcp.claim(s.Admins, "admins", s.Name))
	})
}

// owners says where each address of one protocol was first used.
type owners map[netip.AddrPort]string

func (o owners) claim(addrs []netip.AddrPort, key, shard string) error {
	for _, addr := range addrs {
		if !addr.IsValid() || addr.Port() == 0 || addr.Addr().IsUnspecified() || addr.Addr().IsMulticast() {
			return fmt.Errorf(`%s has %v: give a node's own address and port, such as "10.0.0.5:7400"`, key, addr)
		}
		if owner, taken := o[addr]; taken {
			return fmt.Errorf("%s has %v, which is already in %s: each port has one use, and each node one shard", key, addr, owner)
		}
		o[addr] = "the " + key + " of shard " + shard
	}
	return nil
}

func (v *Venue) checkInstruments() error {
	return checkEach("instrument", v.Instruments, MaxInstruments, func(i Instrument) string { return i.Symbol.String() }, func(i Instrument) error {
		if !symbol.Match(i.Symbol[:]) {
			return errors.New("symbol: use 1 to 16 printable ASCII characters, other than a space or a backslash")
		}
		if i.Tick.IsZero() {
			return errors.New(`it needs the step between its prices, such as tick = "0.01"`)
		}
		_, err := v.Shard(i.Shard)
		return err
	})
}

func (v *Venue) checkTraders() error {
	clients := map[uint32]string{}
	if links := min(len(v.Traders), MaxTraders) * len(v.Shards); links > MaxLinks {
		return fmt.Errorf("%d traders on %d shards make %d sessions, and a gateway holds %d: use fewer of either", len(v.Traders), len(v.Shards), links, MaxLinks)
	}
	return checkEach("trader", v.Traders, MaxTraders, func(t Trader) string { return t.CompID }, func(t Trader) error {
		switch other, taken := clients[t.Client]; {
		case t.CompID == v.Gateway.CompID:
			return errors.New("that is the gateway's comp_id: choose another")
		case t.Client == 0 || t.Client == exchange.Operator:
			return fmt.Errorf("client is %d: use from 1 to %d, since the one above is the operator", t.Client, exchange.Operator-1)
		case taken:
			return fmt.Errorf("client %d is also that of %s, so they would share their orders: give each its own", t.Client, other)
		case new(password.Hash).UnmarshalText([]byte(t.Password)) != nil:
			return errors.New("password must be a hash: make one with `venue password`")
		case (t.Key == "") != (v.Traders[0].Key == ""):
			return errors.New("only some traders have a key: if the shards have keys give every trader one, and otherwise none")
		}
		clients[t.Client] = t.CompID
		return checkCompID(t.CompID)
	})
}

package keys

import (
	"bytes"
	"crypto/ed25519"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

func FuzzList(f *testing.F) {
	d := newDesk(f)
	d.add(RoleClient, "1")
	d.add(RoleReader, "r")
	d.revoke(RoleReader, "r", Choice{})
	key := ed25519.NewKeyFromSeed(make([]byte, ed25519.SeedSize)) // The same in every worker.
	d.key = key
	seed := d.AccessList()
	f.Add(seed[:len(seed)-ed25519.SignatureSize], uint16(90))
	f.Fuzz(func(t *testing.T, body []byte, at uint16) {
		signed := slices.Concat(body, ed25519.Sign(key, body))
		if l, err := parseList(signed, accessMagic, d.publicKey()); err == nil && !bytes.Equal(l.sign(accessMagic, key), signed) {
			t.Errorf("%x is not written as it was read", signed)
		}
		signed[int(at)%len(signed)] ^= 1
		for _, unsigned := range [][]byte{signed, body[:min(len(body), 100)]} {
			if _, err := parseList(unsigned, accessMagic, d.publicKey()); err == nil {
				t.Errorf("%x is accepted without its signature", unsigned)
			}
		}
	})
}

func FuzzCredentials(f *testing.F) {
	d := newDesk(f)
	for _, role := range roles {
		f.Add(contents(f, d.add(role, "1")))
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		if c, err := parseCredentials(file); err == nil && (c.Name != "1" || c.Number != 1 || c.Role == RoleClient) {
			t.Errorf("no authority made %v", c)
		}
	})
}

func FuzzLedger(f *testing.F) {
	d := newDesk(f)
	for _, role := range roles {
		d.add(role, "1")
	}
	d.revoke(RoleReader, "1", Choice{})
	f.Add(contents(f, d.path(ledgerName)))
	f.Fuzz(func(t *testing.T, text []byte) {
		a := &Authority{dir: "dir"}
		if a.read(text) != nil {
			return
		}
		_, err := parseList(a.AccessList(), accessMagic, a.publicKey())
		must(t, err)
		for _, e := range unrevoked(a.ledger.Entries) {
			if len(a.head(e)) == 0 || filepath.Dir(a.path(e.fileName())) != a.dir {
				t.Errorf("%v has no file in the directory", e.Identity)
			}
		}
	})
}

func FuzzHolders(f *testing.F) {
	for _, words := range []string{"1-3 2 007", "4294967295", "4294967296", "0", "3-1", "1-4294967295", "../x", "a.2", "Ana", ""} {
		f.Add(true, words)
		f.Add(false, words)
	}
	f.Fuzz(func(t *testing.T, client bool, words string) {
		role := map[bool]Role{true: RoleClient, false: RoleNode}[client]
		holders, _ := ParseHolders(role, strings.Split(words, " "))
		seen := map[Holder]bool{}
		for _, h := range holders {
			if seen[h] || h.Name == "" || strings.ContainsAny(h.Name, "./A") || client && (h.client() == 0 || h.Name[0] == '0') {
				t.Fatalf("%q gave %v", words, h)
			}
			seen[h] = true
		}
		if len(holders) > maxClientKeys {
			t.Errorf("%q gave %d holders", words, len(holders))
		}
	})
}

package main

import (
	"net/netip"
	"testing"

	"github.com/spindle/spindle/appliance"
	"github.com/spindle/spindle/netpath/client"
)

func TestTheTotalOutlivesARestart(t *testing.T) {
	free := netip.MustParseAddrPort("127.0.0.1:0")
	config := appliance.Config{Data: t.TempDir(), Listen: free, Feed: free, Admin: free}
	for _, want := range []int64{5, 10} {
		if got := addOnce(t, config, Add{Amount: 5}); got.Value != want {
			t.Errorf("the total is %d, want %d", got.Value, want)
		}
	}
}

func addOnce(t *testing.T, config appliance.Config, request Add) Total {
	node, err := appliance.Start(t.Context(), config, newCounter)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = node.Stop() }()

	session, err := client.Dial(t.Context(), client.Options{Addrs: []netip.AddrPort{node.Status().Listen}})
	if err != nil {
		t.Fatal(err)
	}
	defer session.Close()

	total, err := client.Call[Total](t.Context(), session, request)
	if err != nil {
		t.Fatal(err)
	}
	return total
}

package local_test

import (
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"syscall"
	"testing"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
	"github.com/spindle/spindle/netpath/client"
)

func options(t *testing.T) local.Options {
	return local.Options{
		Dir: venuetest.Dir(t), Traders: []string{"ANA"}, Patient: true, WithoutGateway: true,
		Instruments: []config.Instrument{venuetest.Instrument(t, "AAPL", "0.01", "a")},
	}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAKilledPrimaryIsSucceededAndComesBack(t *testing.T) {
	shard := venuetest.Start(t, options(t)).Shards[0]
	first, err := shard.Primary(t.Context())
	must(t, err)
	first.Kill()
	second, err := shard.Primary(t.Context())
	if must(t, err); second == first {
		t.Fatalf("%s is still the primary", first.Name)
	}
	must(t, first.Start(t.Context()))
	must(t, shard.Settle(t.Context()))
}

func TestADirectoryGoesOnWhereItWas(t *testing.T) {
	o := options(t)
	first := venuetest.Start(t, o)
	order := exchange.Place{ID: 1, Instrument: o.Instruments[0].Symbol, Side: exchange.Buy, Price: 1, Quantity: 7}
	_, err := client.Call[exchange.Ack](t.Context(), venuetest.Native(t, first, 0, 0), order)
	must(t, err)
	refused(t, o, "is running in")
	must(t, first.Stop())
	for _, p := range first.Processes() {
		if p.Pid() != 0 && syscall.Kill(p.Pid(), 0) == nil {
			t.Errorf("%s is still there", p.Name)
		}
	}
	refused(t, local.Options{Dir: o.Dir, Shards: 2}, "was made with 1 shards")

	second := venuetest.Start(t, local.Options{Dir: o.Dir, WithoutGateway: true})
	open, err := client.Query[exchange.Orders](t.Context(), venuetest.Native(t, second, 0, 0), exchange.GetOrders{})
	if must(t, err); open.Orders.Len() != 1 || !second.Resumed || !reflect.DeepEqual(first.Config, second.Config) || !maps.Equal(first.Passwords, second.Passwords) {
		t.Errorf("%+v, %+v", open, second)
	}
}

func refused(t *testing.T, o local.Options, want string) {
	t.Helper()
	o.Program = venuetest.Program(t)
	if _, err := local.Start(t.Context(), o); err == nil || !strings.Contains(err.Error(), want) {
		t.Fatalf("got %v, want %q", err, want)
	}
}

func TestAnotherVenuesFilesAreLeftAlone(t *testing.T) {
	o := options(t)
	must(t, os.Mkdir(filepath.Join(o.Dir, "gateway"), 0o700))
	refused(t, o, "is not a local venue's directory")
	if entries, _ := os.ReadDir(o.Dir); len(entries) != 1 {
		t.Error(entries)
	}
}

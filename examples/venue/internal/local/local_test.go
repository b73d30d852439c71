package local_test

import (
	"testing"

	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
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

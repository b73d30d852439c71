package servicetest_test

import (
	"errors"
	"math/rand/v2"
	"testing"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/appliance/servicetest"
	"github.com/spindle/spindle/internal/testenv"
)

func trade(t *testing.T, orders int64) {
	k, random := servicetest.New(t, exchange.New), rand.New(rand.NewPCG(1, 2))
	var filled, traded int64
	for id := int64(1); id <= orders; id++ {
		ack, err := servicetest.Call[exchange.Ack](k, uint32(1+id%3), exchange.Place{
			ID: id, Price: 100 + random.Int64N(200), Quantity: 1 + random.Int64N(9),
			Instrument: exchange.Instrument{'A' + byte(random.IntN(3))}, Side: exchange.Buy + exchange.Side(random.IntN(2)),
		})
		if filled += ack.Filled; err != nil {
			t.Fatal(err)
		}
		if old := 1 + random.Int64N(id); id%4 == 0 {
			_, err := servicetest.Call[exchange.Ack](k, uint32(1+old%3), exchange.Cancel{ID: old})
			if r, ok := errors.AsType[*service.Rejection](err); err != nil && (!ok || r.Code != exchange.CodeUnknownOrder) {
				t.Fatal(err)
			}
		}
	}
	for _, trade := range servicetest.Events[exchange.Trade](k) {
		traded += trade.Quantity
	}
	if traded != filled || traded == 0 {
		t.Errorf("the replies filled %d, and the events %d", filled, traded)
	}
	k.Check()
}

func TestTheExchangePasses(t *testing.T) { trade(t, 30) }

func TestTheExchangePassesALongHistory(t *testing.T) {
	testenv.Slow(t)
	trade(t, 3000)
}

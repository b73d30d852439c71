package orders_test

import (
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/internal/orders"
	"github.com/spindle/spindle/internal/testenv/reference"
)

func readAll(s orders.Source) (all []orders.Order, err error) {
	for {
		o, err := s.Next()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, o)
	}
}

func parse(text string) ([]orders.Order, error) {
	return readAll(orders.NewReader("f.csv", strings.NewReader(text)))
}

const sample = "\uFEFF" + orders.Header + "\r\nlimit,1,A,buy,2,3\r\n\nioc,4,\"A\",sell,5,6\nreduce,1,A,,,7\ncancel,1,,,,"

func TestReadsEachAction(t *testing.T) {
	a := exchange.Instrument{'A'}
	want := []orders.Order{
		{Action: orders.Limit, ID: 1, Instrument: a, Side: exchange.Buy, Price: 2, Quantity: 3},
		{Action: orders.IOC, ID: 4, Instrument: a, Side: exchange.Sell, Price: 5, Quantity: 6},
		{Action: orders.Reduce, ID: 1, Quantity: 7}, {Action: orders.Cancel, ID: 1},
	}
	if got, err := parse(sample); err != nil || !slices.Equal(got, want) {
		t.Errorf("%+v, %v", got, err)
	}
}

func TestMistakesNameTheirPlace(t *testing.T) {
	for row, want := range map[string]string{
		"market,1,A,buy,1,1":                  `line 2, column 1: action "market": use limit`,
		"limit,0,A,buy,1,1":                   `line 2, column 2: id "0"`,
		"limit,1,SEVENTEEN-BYTES-17,buy,1,1":  `column 3: instrument .*16 bytes`,
		"limit,1,A ,buy,1,1":                  `column 3: .*without spaces`,
		"limit,1,A,hold,1,1":                  `column 4: side "hold": use buy or sell`,
		"limit,1,A,buy,9223372036854775808,1": `column 5: price`,
		"reduce,1,A,,,":                       `column 6: quantity ""`,
		"cancel,1":                            `line 2 has 2 fields`,
		`limit,1,A"B,buy,1,1`:                 `line 2, column 10`,
		`"` + strings.Repeat("x\n", 1<<20):    `row of over 65536 bytes`,
	} {
		if _, err := parse(orders.Header + "\n" + row); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("%.40q: got %v, want %s", row, err, want)
		}
	}
	for _, text := range []string{"", "limit,1,A,buy,1,1"} {
		if _, err := parse(text); err == nil || !strings.Contains(err.Error(), "make its first line "+orders.Header) {
			t.Errorf("%q: %v", text, err)
		}
	}
}

func TestGeneratedFlowRepeatsTradesAndStaysBounded(t *testing.T) {
	var runs [2][]orders.Order
	for i := range runs {
		_ = orders.Generated(3, 50_000).Each(func(s orders.Source) (err error) {
			runs[i], err = readAll(s)
			return err
		})
	}
	book, trades, mostOpen := reference.New(), 0, 0
	for _, o := range runs[0] {
		trades += len(book.Apply(1, o).Trades)
		mostOpen = max(mostOpen, book.Open())
	}
	if len(runs[0]) != 50_000 || !slices.Equal(runs[0], runs[1]) || trades < 1000 || mostOpen > 2000 {
		t.Errorf("%d orders, %d trades, up to %d open", len(runs[0]), trades, mostOpen)
	}
}

func FuzzReader(f *testing.F) {
	f.Add(sample)
	f.Fuzz(func(t *testing.T, text string) {
		all, _ := parse(text)
		for _, o := range all {
			isNew := o.Action == orders.Limit || o.Action == orders.IOC
			if o.ID <= 0 || o.Action != orders.Cancel && o.Quantity <= 0 || isNew && (o.Price <= 0 || o.Side == 0 || o.Instrument[0] == 0) {
				t.Errorf("accepted %+v", o)
			}
		}
	})
}

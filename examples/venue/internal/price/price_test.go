package price

import (
	"math"
	"math/big"
	"strings"
	"testing"
)

func TestAPriceIsAWholeNumberOfTicks(t *testing.T) {
	for _, c := range []struct {
		tick, price string
		ticks       int64 // 0 if it is refused.
	}{
		{"0.01", "0.29", 29}, {"0.01", "587", 58700}, {"0.01", "0587.1000", 58710}, {"0.25", ".75", 3}, {"5", "15.", 3},
		{"0.0001", "922337203685477.5807", math.MaxInt64}, {"0.0001", "922337203685477.5808", 0},
		{"0.25", "0.1", 0}, {"0.01", "0.010000000000000000000000000000001", 0}, {"1", "0", 0}, {"1", "-1", 0}, {"1", "+1", 0},
		{"1", "1e3", 0}, {"1", "1,000", 0}, {"1", " 1", 0}, {"1", "1.0.0", 0}, {"1", ".", 0}, {"1", "", 0}, {"1", strings.Repeat("0", MaxLength) + "1", 0},
	} {
		tick, err := ParseTick(c.tick)
		if err != nil {
			t.Fatal(err)
		}
		if ticks, err := tick.Ticks(c.price); ticks != c.ticks || (err == nil) != (c.ticks != 0) {
			t.Errorf("%q in ticks of %s: %d, %v", c.price, c.tick, ticks, err)
		}
	}
}

func FuzzTicks(f *testing.F) {
	f.Add("0.25", "100.75")
	f.Add("0.0001", "587.33")
	f.Fuzz(func(t *testing.T, size, text string) {
		tick, err := ParseTick(size)
		if err != nil {
			return
		}
		ticks, err := tick.Ticks(text)
		if err != nil {
			return
		}
		exact := func(decimal string) *big.Rat { r, _ := new(big.Rat).SetString(decimal); return r }
		product := new(big.Rat).Mul(exact(size), big.NewRat(ticks, 1))
		if product.Cmp(exact(text)) != 0 || product.Cmp(exact(tick.Format(ticks))) != 0 {
			t.Fatalf("%s is %d ticks of %s, written as %s", text, ticks, size, tick.Format(ticks))
		}
	})
}

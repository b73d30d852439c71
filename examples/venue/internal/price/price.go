// Package price turns decimal prices into ticks and back, exactly.
package price

import (
	"fmt"
	"math"
	"math/big"
	"strings"

	"github.com/shopspring/decimal"
)

// MaxLength is the most characters in a decimal number.
const MaxLength = 48

// Tick is the step between an instrument's prices. The zero value is not one.
type Tick struct{ size decimal.Decimal }

// One is the tick of whole numbers, such as quantities.
var One = Tick{decimal.New(1, 0)}

// ParseTick reads a positive decimal number, such as 0.01 or 0.25.
func ParseTick(text string) (Tick, error) {
	size, err := parse(text)
	return Tick{size}, err
}

// UnmarshalText is ParseTick.
func (t *Tick) UnmarshalText(text []byte) (err error) {
	*t, err = ParseTick(string(text))
	return err
}

// MarshalText is String.
func (t Tick) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

func (t Tick) String() string { return t.size.String() }

// IsZero reports whether t was never set.
func (t Tick) IsZero() bool { return t.size.IsZero() }

// Ticks returns how many ticks a decimal price has. It refuses one that is not a whole, positive,
// 63-bit number of them.
func (t Tick) Ticks(text string) (int64, error) {
	number, err := parse(text)
	if err != nil {
		return 0, err
	}
	ticks, rest := number.QuoRem(t.size, 0)
	if !rest.IsZero() {
		return 0, fmt.Errorf("%s is not a multiple of %v", text, t)
	}
	whole := ticks.BigInt()
	if !whole.IsInt64() {
		return 0, fmt.Errorf("%s is too large: the most is %s", text, t.Format(math.MaxInt64))
	}
	return whole.Int64(), nil
}

// Format returns the decimal price of so many ticks, with as many places as the tick has.
func (t Tick) Format(ticks int64) string {
	return t.size.Mul(decimal.New(ticks, 0)).StringFixed(-t.size.Exponent())
}

// Average returns the decimal price of a sum of ticks over a quantity, rounded to six places
// more than the tick has.
func (t Tick) Average(sum *big.Int, quantity int64) string {
	if quantity == 0 {
		return "0"
	}
	return t.size.Mul(decimal.NewFromBigInt(sum, 0)).DivRound(decimal.New(quantity, 0), 6-t.size.Exponent()).String()
}

// parse takes only digits and one point. An exponent could ask for any amount of memory.
func parse(text string) (decimal.Decimal, error) {
	if len(text) <= MaxLength && strings.Trim(text, "0123456789.") == "" {
		if number, err := decimal.NewFromString(text); err == nil && number.IsPositive() {
			return number, nil
		}
	}
	return decimal.Decimal{}, fmt.Errorf("%.60q is not a positive decimal number of up to %d characters, such as 12.5", text, MaxLength)
}

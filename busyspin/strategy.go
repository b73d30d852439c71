package busyspin

import (
	"fmt"
	"slices"
)

// Strategy names what a thread does while it has no work.
type Strategy uint8

// The strategies. The zero value, Block, leaves the CPU to others.
const (
	// Block parks the thread until it is woken. It suits a thread that shares its CPU.
	Block Strategy = iota
	// Spin polls with PAUSE. It suits a thread that has a physical core to itself.
	Spin
	// Yield offers the CPU to the kernel between polls. It suits a thread that has its own
	// hyperthread while the sibling is busy.
	Yield
	// Sleep naps between polls and costs producers nothing. It suits a thread that does not
	// care about latency.
	Sleep
)

var strategyNames = []string{Block: "block", Spin: "spin", Yield: "yield", Sleep: "sleep"}

// Burns reports whether an idle thread keeps its CPU fully busy.
func (s Strategy) Burns() bool { return s == Spin || s == Yield }

// String returns the strategy's name in lower case.
func (s Strategy) String() string {
	if int(s) >= len(strategyNames) {
		return fmt.Sprintf("Strategy(%d)", uint8(s))
	}
	return strategyNames[s]
}

// MarshalText returns the strategy's name.
func (s Strategy) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText accepts spin, yield, block or sleep.
func (s *Strategy) UnmarshalText(text []byte) error {
	i := slices.Index(strategyNames, string(text))
	if i < 0 {
		return fmt.Errorf("unknown wait strategy %q: use spin, yield, block or sleep", text)
	}
	*s = Strategy(i)
	return nil
}

package exchange

import "fmt"

// The events tell each order's whole life, so that the feed alone gives the books. An order is
// Accepted, may be Reduced, and ends in a Trade that leaves nothing of it or else is Cancelled.
// A rejected request causes no event.

// Accepted is the event of a new order, before it trades. The trades in which it is the taker follow
// at once, with the Cancelled of any maker that CancelMaker removes among them. Last comes its own
// Cancelled, if it has a rest that does not join the book.
type Accepted struct {
	Instrument          Instrument
	ID, Price, Quantity int64
	Client              uint32
	Side                Side
	IOC                 bool
}

// Trade is the event of one fill, at the maker's price. The maker's order was on the book, and the
// taker's crossed it.
type Trade struct {
	Instrument               Instrument
	Maker, Taker             int64
	Price, Quantity          int64
	MakerClient, TakerClient uint32
	TakerSide                Side
	MakerLeft, TakerLeft     int64 // Of each order, after this trade.
}

// Reduced is the event of an order that became smaller and kept its place.
type Reduced struct {
	Instrument Instrument
	ID, Price  int64
	Quantity   int64 // What was taken off. A Replace may take 0.
	Left       int64 // Positive.
	Client     uint32
	Side       Side
}

// Cancelled is the event of an order that ended without being filled.
type Cancelled struct {
	Instrument Instrument
	ID, Price  int64
	Quantity   int64 // What was left of it.
	Client     uint32
	Side       Side
	Reason     Reason
}

// TypeID returns 5.
func (Trade) TypeID() uint16 { return 5 }

// TypeID returns 6.
func (Accepted) TypeID() uint16 { return 6 }

// TypeID returns 7.
func (Reduced) TypeID() uint16 { return 7 }

// TypeID returns 8.
func (Cancelled) TypeID() uint16 { return 8 }

// Reason says why an order was cancelled.
type Reason uint8

// The reasons.
const (
	ByCancel    Reason = iota + 1
	ByReduce           // By all that was left, or more.
	ByIOC              // The rest of an IOC order was dropped.
	ByReplace          // It is Accepted again at once.
	ByOperator         // In a MassCancel.
	BySelfTrade        // It would have traded with another order of its client.
)

var reasons = [...]string{ByCancel: "cancel", ByReduce: "reduce", ByIOC: "ioc", ByReplace: "replace", ByOperator: "operator", BySelfTrade: "self-trade"}

func (r Reason) String() string {
	if r == 0 || int(r) >= len(reasons) {
		return fmt.Sprintf("Reason(%d)", uint8(r))
	}
	return reasons[r]
}

// MarshalText is String.
func (r Reason) MarshalText() ([]byte, error) { return []byte(r.String()), nil }

// UnmarshalText reads the name of a reason.
func (r *Reason) UnmarshalText(text []byte) error {
	for known := ByCancel; int(known) < len(reasons); known++ {
		if reasons[known] == string(text) {
			*r = known
			return nil
		}
	}
	return fmt.Errorf("reason %q: use one of %q", text, reasons[ByCancel:])
}

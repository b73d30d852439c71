package ledger

import "github.com/spindle/spindle/appliance/service"

// Limits of the ledger.
const (
	MaxAccounts = 1 << 20
	MaxHolds    = 1 << 20
	MaxBalance  = 1 << 61 // Either way, so that no sum of two overflows.
	MaxHoldMs   = 30 * 24 * 3600 * 1000
)

// An account belongs to the client with the same number, here and on the exchange.
const (
	// House is the account that money comes from and leaves to. It is there from the start.
	House = 0
	// Treasurer is the client that may act for any account.
	Treasurer = 1
)

// Open makes an account, or renames it. Its reply is an Account.
type Open struct {
	Account uint32
	Name    service.Text[[64]byte]
}

// Transfer pays all its legs or none. Its reply is the payer's Account.
type Transfer struct {
	From uint32
	Legs service.List[Leg, [8]Leg]
}

// Leg is one payment of a Transfer.
type Leg struct {
	To     uint32
	Amount int64
}

// HoldID names a hold. The payer chooses the number.
type HoldID struct {
	From uint32
	ID   uint64
}

// Hold sets money aside until it is captured, released or expires. Its reply is the payer's Account.
type Hold struct {
	From, To uint32
	ID       uint64
	Amount   int64
	ForMs    uint32
}

// Capture pays what a hold set aside. The payer or the payee may send it, and gets the Ended event as the reply.
type Capture HoldID

// Release is Capture, but frees the money.
type Release HoldID

type expiry HoldID

// Balance is the query for an Account.
type Balance struct{ Account uint32 }

// Account is a reply. Only a trade, which cannot be refused, takes its balance below what is held.
type Account struct {
	Balance, Held int64
	Name          service.Text[[64]byte]
}

// Audit is the treasurer's query for the Totals.
type Audit struct{}

// Totals add up all accounts. Money is conserved, so Balance is always 0.
type Totals struct {
	Balance, Held   int64
	Accounts, Holds uint32
	Trades          Trades
}

// Trades counts those of the exchange.
type Trades struct{ Settled, Unsettled uint64 }

// Moved is the event of every payment.
type Moved struct {
	From, To uint32
	Amount   int64
}

// Ended is the event of a hold's end.
type Ended struct {
	From              uint32
	ID                uint64
	Captured, Expired bool
}

// Unsettled is the event of a trade that would break a limit. A person has to settle it.
type Unsettled struct {
	Buyer, Seller   uint32
	Price, Quantity int64
}

// TypeID is 1.
func (Open) TypeID() uint16 { return 1 }

// TypeID is 2.
func (Transfer) TypeID() uint16 { return 2 }

// TypeID is 3.
func (Hold) TypeID() uint16 { return 3 }

// TypeID is 4.
func (Capture) TypeID() uint16 { return 4 }

// TypeID is 5.
func (Release) TypeID() uint16 { return 5 }

// TypeID is 6.
func (expiry) TypeID() uint16 { return 6 }

// TypeID is 7.
func (Balance) TypeID() uint16 { return 7 }

// TypeID is 8.
func (Account) TypeID() uint16 { return 8 }

// TypeID is 9.
func (Audit) TypeID() uint16 { return 9 }

// TypeID is 10.
func (Totals) TypeID() uint16 { return 10 }

// TypeID is 11.
func (Moved) TypeID() uint16 { return 11 }

// TypeID is 12.
func (Ended) TypeID() uint16 { return 12 }

// TypeID is 13.
func (Unsettled) TypeID() uint16 { return 13 }

// The codes of the ledger's rejections. A rejected request changes nothing.
const (
	CodeInvalid uint16 = iota + 1
	CodeForbidden
	CodeUnknown
	CodeDuplicate
	CodeFunds
	CodeFull
)

var (
	errAmount    = &service.Rejection{Code: CodeInvalid, Reason: "give at least one amount, each above 0 and together at most 2^61"}
	errTime      = &service.Rejection{Code: CodeInvalid, Reason: "give ForMs from 1 ms to 30 days"}
	errForbidden = &service.Rejection{Code: CodeForbidden, Reason: "that is another client's: ask as its owner, or as the treasurer"}
	errAccount   = &service.Rejection{Code: CodeUnknown, Reason: "there is no such account: open it first"}
	errHold      = &service.Rejection{Code: CodeUnknown, Reason: "there is no such hold: it may have expired"}
	errDuplicate = &service.Rejection{Code: CodeDuplicate, Reason: "the account has a hold with that id: choose another"}
	errFunds     = &service.Rejection{Code: CodeFunds, Reason: "the balance, less what is held, is too small"}
	errFull      = &service.Rejection{Code: CodeFull, Reason: "that would pass the limit on accounts, on holds or on a balance"}
)

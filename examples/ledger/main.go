// Ledger keeps accounts, and settles the trades of the exchange whose feed it follows.
package main

import (
	"github.com/spindle/spindle/cli"
	"github.com/spindle/spindle/examples/ledger/internal/ledger"
)

func main() { cli.Main(ledger.New) }

// Package examples carries the source that `spindle new` writes, which only a package above it can embed.
package examples

import "embed"

// Counter holds the Go files of the folder counter.
//
//go:embed counter/*.go
var Counter embed.FS

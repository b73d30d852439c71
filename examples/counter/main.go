//go:build linux

// This program is a Spindle node, with all of its commands. It runs on Linux, and the service's tests on macOS too.
package main

import "github.com/spindle/spindle/cli"

func main() { cli.Main(newCounter) }

// Spindle runs the exchange as an appliance, and has the commands that build, load and inspect it.
package main

import "github.com/spindle/spindle/cli"

func main() { cli.MainExchange() }

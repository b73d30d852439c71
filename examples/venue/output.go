package main

import (
	"encoding/json"
	"errors"
	"io"
	"os"
	"text/tabwriter"
)

// jsonFlag is embedded in each command that reports.
type jsonFlag struct {
	JSON bool `help:"Print JSON."`
}

// report prints a result, also one that has failed in part, and then returns that failure.
func report[Result interface{ Err() error }](f jsonFlag, result Result, describe func(io.Writer, Result)) error {
	if f.JSON {
		return errors.Join(json.NewEncoder(os.Stdout).Encode(result), result.Err())
	}
	return errors.Join(printTable(func(w io.Writer) { describe(w, result) }), result.Err())
}

// printTable aligns the cells that end with a tab.
func printTable(write func(io.Writer)) error {
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	write(w)
	return w.Flush()
}

package main

import (
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/spindle/spindle/examples/venue/internal/bench"
)

type benchCommand struct {
	Dir    string        `default:"." placeholder:"DIR" help:"A directory on the disk to measure. Nothing is left in it (default: the current one)."`
	Rounds int           `default:"5" placeholder:"N" help:"How many times each path has its turn (default: ${default})."`
	Bursts int           `default:"200" placeholder:"N" help:"The bursts in a turn, each of 30 to 50 orders (default: ${default})."`
	Every  time.Duration `default:"20ms" placeholder:"TIME" help:"From one burst to the next (default: ${default})."`
	jsonFlag
}

func (benchCommand) Help() string {
	return "It starts a venue of its own. In turn with that it times a bare FIX echo with the same store, and the engine alone.\n\n" +
		example("bench --dir /var/tmp")
}

func (c benchCommand) Run(env *environment) error {
	program, err := os.Executable()
	if err != nil {
		return err
	}
	result, err := bench.Run(env.ctx, bench.Options{
		Program: program, Dir: c.Dir, Rounds: c.Rounds, Bursts: c.Bursts, Every: c.Every,
		Progress: func(round int) { fmt.Fprintf(os.Stderr, "Round %d of %d\n", round, c.Rounds) },
	})
	if err != nil {
		return err
	}
	if c.JSON {
		return json.NewEncoder(os.Stdout).Encode(result)
	}
	_, err = fmt.Print(result)
	return err
}

// benchFrontCommand is a child of benchCommand.
type benchFrontCommand struct {
	configFlag
	Echo bool
}

func (c benchFrontCommand) Run(env *environment) error {
	v, err := c.load()
	if err != nil {
		return err
	}
	return bench.Serve(env.ctx, v, c.Echo, env.log, os.Stdin, os.Stdout)
}

package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/tour"
)

const defaultShards = 2

type upCommand struct {
	Dir    string `default:"venue-data" placeholder:"DIR" help:"Where everything is kept. A venue that is there goes on where it was. The default is ${default}."`
	Shards *int   `placeholder:"N" help:"How many a new venue gets, each of two replicas and a witness. The default is 2."`
	Exit   bool   `help:"Stop once the trades are shown, instead of at Ctrl-C."`
}

func (*upCommand) Help() string { return example("up --dir /var/tmp/venue --shards 3") }

func (c *upCommand) Validate() error {
	if c.Shards != nil && (*c.Shards < 1 || *c.Shards > tour.MaxShards) {
		return fmt.Errorf("--shards %d: use from 1 to %d", *c.Shards, tour.MaxShards)
	}
	if c.Dir == "" {
		return errors.New("--dir is empty: name a directory, or leave the flag out")
	}
	return nil
}

func (c *upCommand) options() (o local.Options, err error) {
	if c.Shards == nil {
		o, err = tour.Options(defaultShards)
	} else {
		o, err = tour.Options(*c.Shards)
		o.Shards = *c.Shards
	}
	if o.Dir = c.Dir; err == nil {
		o.Program, err = os.Executable()
	}
	return o, err
}

func (c *upCommand) Run(env *environment) (err error) {
	o, err := c.options()
	if err != nil {
		return err
	}
	fmt.Printf("Starting the venue in %s.\n", c.Dir)
	v, err := local.Start(env.ctx, o)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, v.Stop()) }()
	var failure error
	if err := errors.Join(printTable(func(w io.Writer) { failure = c.show(env.ctx, v, w) }), failure); err != nil || c.Exit {
		return err
	}
	fmt.Println("\nThe venue is up. Ctrl-C stops it.")
	var keeping sync.WaitGroup
	for _, p := range v.Processes() {
		keeping.Go(func() { keepRunning(env.ctx, p) })
	}
	keeping.Wait()
	return nil
}

// show trades only in a new venue: an older one's books and sessions are its user's.
func (c *upCommand) show(ctx context.Context, v *local.Venue, w io.Writer) error {
	made := 0
	if !v.Resumed {
		fmt.Fprintln(w, "\nTrading by FIX:")
		if err := tour.Trade(ctx, v, w); err != nil {
			return err
		}
		made = len(v.Shards)
	}
	if v.Postgres != nil {
		fmt.Fprintln(w, "\nThe latest trades in PostgreSQL:")
		if err := tour.ShowTrades(ctx, v.Config.Reporter.Database, made, w); err != nil {
			return err
		}
	}
	var pids []string
	for _, p := range v.Processes() {
		pids = append(pids, fmt.Sprint(p.Name, " ", p.Pid()))
	}
	fmt.Fprintf(w, "\nFIX 4.4\t%v, TargetCompID %s\n", v.Config.Gateway.Listen, v.Config.Gateway.CompID)
	for _, t := range v.Config.Traders {
		if password, known := v.Passwords[t.CompID]; known {
			fmt.Fprintf(w, "Trader\t%s, password %s\n", t.CompID, password)
		}
	}
	fmt.Fprintf(w, "SQL\tpsql '%s'\nConfiguration\t%s\nLogs\t%s\nProcesses\t%s\n",
		v.Config.Reporter.Database, v.ConfigPath, filepath.Join(filepath.Dir(v.ConfigPath), "logs"), strings.Join(pids, ", "))
	return nil
}

// keepRunning starts a process again whenever it has ended, until ctx ends.
func keepRunning(ctx context.Context, p *local.Process) {
	var lastFailure bool
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(time.Second):
		}
		if p.Running() {
			continue
		}
		err := p.Start(ctx)
		if err == nil {
			fmt.Printf("%s had ended, and runs again as process %d.\n", p.Name, p.Pid())
		} else if !lastFailure && ctx.Err() == nil {
			fmt.Fprintf(os.Stderr, "venue: %v\nTrying again every second.\n", err)
		}
		lastFailure = err != nil
	}
}

// Venue is a trading venue around Spindle's exchange: FIX in, sharded engines, and trades in PostgreSQL.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"

	"github.com/spindle/spindle/cli"
	"github.com/spindle/spindle/examples/venue/internal/config"
)

type commands struct {
	Up       upCommand       `cmd:"" help:"Start a whole venue on this machine, PostgreSQL included, and trade through it."`
	Gateway  gatewayCommand  `cmd:"" help:"Run the FIX gateway."`
	Reporter reporterCommand `cmd:"" help:"Copy the shards' trades and orders into PostgreSQL."`
	Spindle  struct{}        `cmd:"" help:"Spindle's own commands, which run and manage the shards' nodes."`

	Pause     pauseCommand     `cmd:"" help:"Make every replica of every shard refuse new requests."`
	Resume    resumeCommand    `cmd:"" help:"End a pause."`
	Snapshot  snapshotCommand  `cmd:"" help:"Pause all the shards, save their state, and resume."`
	Halt      haltCommand      `cmd:"" help:"Stop trading in an instrument. Its orders stay, and may be cancelled."`
	Open      openCommand      `cmd:"" help:"End a halt."`
	Band      bandCommand      `cmd:"" help:"Limit the prices of an instrument's new orders."`
	SelfTrade selfTradeCommand `cmd:"" help:"Say what happens when a trader's order meets another of its own."`
	Cancel    cancelCommand    `cmd:"" help:"Cancel the open orders of an instrument, of a trader, or all."`
	Password  passwordCommand  `cmd:"" help:"Print the hash of a trader's password, for the configuration."`

	Bench      benchCommand      `cmd:"" help:"Time an order's way to its execution report, over all four hops."`
	BenchFront benchFrontCommand `cmd:"" hidden:""`
}

// environment is what every command is given.
type environment struct {
	ctx context.Context // Ends at the first SIGINT or SIGTERM.
	log *slog.Logger
}

// Exit codes.
const (
	exitFailure = 1
	exitUsage   = 2
)

func main() {
	args := os.Args[1:]
	if len(args) == 0 {
		args = []string{"--help"}
	}
	if args[0] == "spindle" {
		os.Args = append([]string{"venue spindle"}, args[1:]...)
		cli.MainExchange()
	}
	parser := kong.Must(new(commands), kong.Name("venue"), kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.Description("A trading venue: FIX in, sharded engines, and trades in PostgreSQL.\n\n"+example("up")))
	command, err := parser.Parse(args)
	if err != nil {
		usage := "venue"
		if parse, ok := errors.AsType[*kong.ParseError](err); ok && parse.Context != nil && parse.Context.Selected() != nil {
			usage = parse.Context.Selected().FullPath()
		}
		fmt.Fprintf(os.Stderr, "venue: %v\nRun \"%s --help\" for its usage.\n", err, usage)
		os.Exit(exitUsage)
	}
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // A second signal ends the process at once.
	if err := command.Run(&environment{ctx, slog.New(slog.NewTextHandler(os.Stderr, nil))}); err != nil {
		fmt.Fprintf(os.Stderr, "venue: %v\n", err)
		os.Exit(exitFailure)
	}
}

// example formats a command's example for its help.
func example(arguments string) string { return "Example:\n\n\tvenue " + arguments }

// configFlag is embedded in each command that acts on a venue.
type configFlag struct {
	Config string `default:"venue-data/venue.toml" env:"VENUE_CONFIG" placeholder:"FILE" help:"The venue's configuration. The default is that of venue up: ${default}."`
}

func (f configFlag) load() (*config.Venue, error) {
	v, err := config.Load(f.Config)
	if errors.Is(err, os.ErrNotExist) {
		err = fmt.Errorf("%w: name the file with --config, or make a venue with `venue up`", err)
	}
	return v, err
}

// Package local runs a whole venue on this machine, as child processes, with all its files in one directory.
package local

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/spindle/spindle/appliance/admin"
	"github.com/spindle/spindle/examples/venue/internal/config"
)

// Options describe a venue. A directory that has one already goes on as it was made, and takes from
// them only Program and WithoutGateway.
type Options struct {
	Program string `json:"-"` // The venue binary.
	Dir     string `json:"-"` // Where everything is kept.
	// Shards are named a, b and so on. Each is two replicas and a witness, with keys, on free loopback
	// ports. 0 stands for as many as the directory has, or else as the instruments name.
	Shards      int
	Lone        bool // A lone node for each shard instead.
	Instruments []config.Instrument
	Traders     []string      // CompIDs. Their client ids count from 1.
	Database    bool          // With PostgreSQL and the reporter.
	Patient     bool          // Long timeouts in the clusters and the gateway, for a loaded machine.
	Patience    time.Duration // The gateway's, unless it is 0.
	Small       bool          // Small journal segments, so that nodes start sooner.
	// WithoutGateway leaves it to the caller to start Venue.Gateway, or to run one of its own.
	WithoutGateway bool `json:"-"`
}

// Venue is running.
type Venue struct {
	Config     *config.Venue
	ConfigPath string
	Passwords  map[string]string // By CompID.
	Resumed    bool              // The directory had it already.

	Gateway            *Process
	Reporter, Postgres *Process // Nil without a database.
	Shards             []*Shard

	program, dir string
	plan         plan
	held         []io.Closer // The locks on its directory and its ports.
}

// Start returns once every part serves. The venue does not end with ctx: call Stop.
func Start(ctx context.Context, o Options) (*Venue, error) {
	if o.Shards < 0 || o.Shards > MaxShards {
		return nil, fmt.Errorf("%d shards: use from 1 to %d", o.Shards, MaxShards)
	}
	v := new(Venue)
	err := v.prepare(ctx, o)
	if err == nil {
		err = v.start(ctx, o)
	}
	if err != nil {
		return nil, errors.Join(err, v.Stop())
	}
	return v, nil
}

// prepare makes the files that are missing, and the processes, without starting any.
func (v *Venue) prepare(ctx context.Context, o Options) (err error) {
	if v.program, err = filepath.Abs(o.Program); err != nil {
		return err
	}
	if v.dir, err = filepath.Abs(o.Dir); err != nil {
		return err
	}
	if err := v.lock(); err != nil {
		return err
	}
	if err := v.settlePlan(o); err != nil {
		return err
	}
	v.ConfigPath, v.Passwords = v.path(configFile), v.plan.Passwords
	if err := errors.Join(os.MkdirAll(v.path(logsDir), 0o700), os.MkdirAll(v.path(shardsDir), 0o700), writeOnce(v.ConfigPath, v.venueConfig)); err != nil {
		return err
	}
	if v.Config, err = config.Load(v.ConfigPath); err != nil {
		return err
	}
	if err := v.makeKeys(ctx); err != nil {
		return err
	}
	return v.makeProcesses()
}

func (v *Venue) makeProcesses() error {
	key, err := admin.LoadKey(v.path(keyFile("operator", operatorName)))
	if err != nil {
		return err
	}
	for i := range v.plan.Nodes {
		shard, err := v.newShard(i, key)
		if err != nil {
			return err
		}
		v.Shards = append(v.Shards, shard)
	}
	v.Gateway = v.newProcess("gateway", "msg=ready", "gateway", "--config", v.ConfigPath)
	if v.plan.Options.Database {
		v.Reporter = v.newProcess("reporter", "msg=ready", "reporter", "--config", v.ConfigPath)
		v.Postgres, err = v.newPostgres()
	}
	return err
}

func (v *Venue) newProcess(name, ready string, args ...string) *Process {
	return &Process{
		Name: name, command: append([]string{v.program}, args...), logPath: v.path(logsDir, name+".log"),
		ready: ready, quit: syscall.SIGTERM, orphaned: syscall.SIGKILL,
	}
}

func (v *Venue) start(ctx context.Context, o Options) error {
	var first, then []func() error
	for _, s := range v.Shards {
		first = append(first, func() error { return v.startShard(ctx, s) })
	}
	if v.Postgres != nil {
		first = append(first, func() error { return v.startPostgres(ctx) })
		then = append(then, func() error { return v.Reporter.Start(ctx) })
	}
	if !o.WithoutGateway {
		then = append(then, func() error { return v.Gateway.Start(ctx) })
	}
	if err := together(first...); err != nil {
		return err
	}
	return together(then...)
}

// Processes returns all of them, running or not.
func (v *Venue) Processes() (all []*Process) {
	for _, p := range []*Process{v.Gateway, v.Reporter, v.Postgres} {
		if p != nil {
			all = append(all, p)
		}
	}
	for _, s := range v.Shards {
		all = append(all, s.Nodes...)
	}
	return all
}

// Stop ends every process, and leaves only the directory. Its error names those that did not stop
// cleanly. It may be called again.
func (v *Venue) Stop() error {
	var first, then []func() error
	if v.Gateway != nil {
		first = append(first, v.Gateway.Stop)
	}
	if v.Postgres != nil {
		first, then = append(first, v.Reporter.Stop), append(then, v.Postgres.Stop)
	}
	for _, s := range v.Shards {
		then = append(then, s.Stop)
	}
	err := errors.Join(together(first...), together(then...))
	for _, lock := range v.held {
		err = errors.Join(err, lock.Close())
	}
	v.held = nil
	return err
}

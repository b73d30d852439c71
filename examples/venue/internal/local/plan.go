package local

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"time"

	"github.com/pelletier/go-toml/v2"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/password"
)

// What a venue's directory has.
const (
	planFile    = "local.json"
	configFile  = "venue.toml"
	keysDir     = "keys"
	shardsDir   = "shards"
	gatewayDir  = "gateway"
	postgresDir = "postgres"
	logsDir     = "logs"
)

// MaxShards is how many have a letter for their name.
const MaxShards = 26

// plan is what was chosen for a directory. It is written first, and every other file follows from
// it, so a start that was interrupted can be finished.
type plan struct {
	Options          Options
	Front            block     // The gateway's port, and then PostgreSQL's.
	Nodes            [][]block // By shard: the ports for requests, feed, admin and link.
	Passwords        map[string]string
	DatabasePassword string
}

// ShardName returns a for 0, b for 1, and so on.
func ShardName(shard int) string { return string(rune('a' + shard)) }

func nodeName(shard, node int) string { return ShardName(shard) + strconv.Itoa(node+1) }

// replicas leaves out a shard's witness.
func replicas[Node any](nodes []Node) []Node { return nodes[:min(len(nodes), 2)] }

func (v *Venue) path(parts ...string) string {
	return filepath.Join(append([]string{v.dir}, parts...)...)
}

// lock keeps other venues out of the directory until Stop.
func (v *Venue) lock() error {
	if err := os.MkdirAll(v.dir, 0o755); err != nil {
		return err
	}
	dir, err := os.Open(v.dir)
	if err != nil {
		return err
	}
	v.held = append(v.held, dir)
	if err := syscall.Flock(int(dir.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		return fmt.Errorf("a venue is running in %s already (%w): stop it, or use another directory", v.dir, err)
	}
	return nil
}

// settlePlan reads the directory's plan, or makes one.
func (v *Venue) settlePlan(o Options) error {
	text, err := os.ReadFile(v.path(planFile))
	if errors.Is(err, fs.ErrNotExist) {
		return v.makePlan(o)
	} else if err != nil {
		return err
	}
	if json.Unmarshal(text, &v.plan) != nil || len(v.plan.Nodes) == 0 {
		return fmt.Errorf("%s is damaged: restore it, or use another directory", v.path(planFile))
	}
	if o.Shards != 0 && o.Shards != len(v.plan.Nodes) {
		return fmt.Errorf("the venue in %s was made with %d shards, and cannot have %d: use another directory", v.dir, len(v.plan.Nodes), o.Shards)
	}
	v.Resumed = true
	for _, b := range append(slices.Concat(v.plan.Nodes...), v.plan.Front) {
		if err := v.keepBlock(b); err != nil {
			return err
		}
	}
	return nil
}

func (v *Venue) makePlan(o Options) (err error) {
	for _, name := range []string{configFile, keysDir, shardsDir, gatewayDir, postgresDir, logsDir} {
		if exists(v.path(name)) {
			return fmt.Errorf("%s has %s, but is not a local venue's directory: use a new one", v.dir, name)
		}
	}
	named := map[string]bool{}
	for _, instrument := range o.Instruments {
		named[instrument.Shard] = true
	}
	p := plan{Options: o, Nodes: make([][]block, cmp.Or(o.Shards, len(named), 1)), Passwords: map[string]string{}, DatabasePassword: rand.Text()}
	for _, trader := range o.Traders {
		p.Passwords[trader] = rand.Text()
	}
	if p.Front, err = v.freeBlock(); err != nil {
		return err
	}
	for i := range p.Nodes {
		if p.Nodes[i] = make([]block, 3); o.Lone {
			p.Nodes[i] = p.Nodes[i][:1]
		}
		for j := range p.Nodes[i] {
			if p.Nodes[i][j], err = v.freeBlock(); err != nil {
				return err
			}
		}
	}
	v.plan = p
	return writeOnce(v.path(planFile), func() ([]byte, error) { return json.MarshalIndent(p, "", "\t") })
}

func (v *Venue) venueConfig() ([]byte, error) {
	o := v.plan.Options
	c := config.Venue{
		Gateway:     config.Gateway{Listen: v.plan.Front.port(0), CompID: "VENUE", Data: gatewayDir, Patience: config.Duration(o.Patience)},
		Operator:    config.Operator{ClientKey: keyFile("client", operatorClient), AdminKey: keyFile("operator", operatorName)},
		Instruments: o.Instruments,
	}
	if o.Patient && o.Patience == 0 {
		c.Gateway.Patience = config.Duration(time.Minute)
	}
	if o.Database {
		c.Reporter.Database = fmt.Sprintf("postgres://%s:%s@%v/postgres?sslmode=disable", databaseUser, v.plan.DatabasePassword, v.plan.Front.port(1))
	}
	for i, nodes := range v.plan.Nodes {
		s := config.Shard{Name: ShardName(i)}
		for _, b := range replicas(nodes) {
			s.Requests, s.Feeds, s.Admins = append(s.Requests, b.port(0)), append(s.Feeds, b.port(1)), append(s.Admins, b.port(2))
		}
		c.Shards = append(c.Shards, s)
	}
	for i, name := range o.Traders {
		hash, err := password.New(v.plan.Passwords[name])
		if err != nil {
			return nil, err
		}
		c.Traders = append(c.Traders, config.Trader{CompID: name, Client: uint32(i + 1), Password: hash, Key: keyFile("client", strconv.Itoa(i+1))})
	}
	return toml.Marshal(c)
}

const operatorName = "local"

var operatorClient = strconv.FormatUint(uint64(exchange.Operator), 10)

func keyFile(role, name string) string { return filepath.Join(keysDir, role+"-"+name+".key") }

// makeKeys adds those that are missing. Clients come before nodes, whose files list them.
func (v *Venue) makeKeys(ctx context.Context) error {
	if !exists(v.path(keysDir, "authority.json")) {
		if err := v.spindle(ctx, "keys", "init", v.path(keysDir)); err != nil {
			return err
		}
	}
	names := map[string][]string{"client": {operatorClient}, "operator": {operatorName}}
	for _, trader := range v.Config.Traders {
		names["client"] = append(names["client"], strconv.FormatUint(uint64(trader.Client), 10))
	}
	for i, nodes := range v.plan.Nodes {
		for j := range nodes {
			names["node"] = append(names["node"], nodeName(i, j))
		}
	}
	for _, role := range []string{"client", "operator", "node"} {
		missing := slices.DeleteFunc(names[role], func(name string) bool { return exists(v.path(keyFile(role, name))) })
		if len(missing) == 0 {
			continue
		}
		if err := v.spindle(ctx, append([]string{"keys", "add", "--dir", v.path(keysDir), role}, missing...)...); err != nil {
			return err
		}
	}
	return nil
}

func (v *Venue) spindle(ctx context.Context, args ...string) error {
	return execute(ctx, nil, v.program, append([]string{"spindle"}, args...)...)
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// writeOnce makes a private file, whole or not at all. One that is there may have been edited, and stays.
func writeOnce(path string, content func() ([]byte, error)) error {
	if exists(path) {
		return nil
	}
	text, err := content()
	if err != nil {
		return err
	}
	file, err := os.OpenFile(path+".new", os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil {
		return err
	}
	_, err = file.Write(text)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/keys"
)

// liveConfigFlags are those of "image configure" for a running node.
type liveConfigFlags struct {
	Admin    address `placeholder:"ADDR" help:"Change the running node with this admin port."`
	Key      path    `placeholder:"FILE" help:"An operator's key file, if that node has keys (default: SPINDLE_ADMIN_KEY in the environment)."`
	NodeKey  path    `placeholder:"FILE" help:"Give it this key file, whatever its configuration names."`
	NewAdmin address `placeholder:"ADDR" help:"Where its admin port will be, if the change moves it."`
	NewKey   path    `placeholder:"FILE" help:"The operator's key that it will take, if the change gives it another authority, or its first."`
	withinFlag
}

func (f liveConfigFlags) configureNode(ctx context.Context, config path) (none adminapi.HostStatus, err error) {
	before, beforeErr := clientWith(f.Admin, f.Key)
	change, keyless, err := f.readChange(config)
	if err := errors.Join(beforeErr, err); err != nil {
		return none, err
	}
	after := adminapi.Client{Admin: cmp.Or(f.NewAdmin, f.Admin).AddrPort, TLS: before.TLS}
	switch {
	case keyless:
		after.TLS = nil
	case f.NewKey != "":
		if after, err = clientWith(cmp.Or(f.NewAdmin, f.Admin), f.NewKey); err != nil {
			return none, err
		}
	case after.TLS == nil && config != "":
		return none, errors.New("the node will demand a key: give an operator's with --new-key, or with --key if it does already")
	}
	return before.Configure(ctx, change, after, showWaiting)
}

// readChange also reports whether the node will do without keys.
func (f liveConfigFlags) readChange(cfg path) (change adminapi.ConfigChange, keyless bool, err error) {
	if cfg == "" && f.NodeKey == "" {
		return change, false, errors.New("there is nothing to change: give --config, --node-key or both")
	}
	text, parsed, err := readConfig(cfg, config.ParseImage)
	change, keyless = adminapi.ConfigChange{Config: text, Within: f.Within}, cfg != "" && parsed.NodeKey == ""
	if err != nil || keyless && f.NodeKey == "" {
		return change, keyless, err
	}
	name := cmp.Or(string(f.NodeKey), besideConfig(cfg, parsed.NodeKey))
	if change.Key, err = keys.ReadNodeFile(name); f.NodeKey == "" && errors.Is(err, fs.ErrNotExist) {
		fmt.Fprintf(os.Stderr, "%s is not here, so the node keeps the key that it has.\n", name)
		return change, keyless, nil
	}
	return change, keyless, err
}

package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/keys"
)

const adminKeyVariable = "SPINDLE_ADMIN_KEY"

type adminKeyFlag struct {
	Key path `placeholder:"FILE" help:"A key file for the admin port, if the node has keys (default: SPINDLE_ADMIN_KEY in the environment)."`

	credentials *keys.Credentials // Nil if none is given.
}

// AfterApply reads the variable itself: kong would do so for every command, so that a stale one
// would stop even those that need no key.
func (f *adminKeyFlag) AfterApply() (err error) {
	if name := cmp.Or(string(f.Key), os.Getenv(adminKeyVariable)); name != "" {
		if f.credentials, err = keys.LoadAdmin(name); err != nil {
			return fmt.Errorf("%s: %w", choose(f.Key == "", adminKeyVariable, "--key"), err)
		}
	}
	return nil
}

// adminFlags is embedded in each command that asks a node.
type adminFlags struct {
	Admin address `default:"${admin}" placeholder:"ADDR" help:"The node's admin port (default: ${admin})."`
	adminKeyFlag
}

func (f adminFlags) node() adminapi.Client { return f.client(f.Admin) }

func (f adminKeyFlag) client(admin address) adminapi.Client {
	client := adminapi.Client{Admin: admin.AddrPort}
	if f.credentials != nil {
		client.TLS = f.credentials.ClientTLS()
	}
	return client
}

// clientWith is for a command that may not need a key, and so must not mind a stale variable.
func clientWith(admin address, key path) (adminapi.Client, error) {
	flag := adminKeyFlag{Key: key}
	err := flag.AfterApply()
	return flag.client(admin), err
}

// withFlags words an error for the command line. A cure that programs are given too names no flag.
func withFlags(err error) string {
	text := err.Error()
	for cure, wording := range map[error]string{
		keys.ErrGiveKey:     keys.ErrGiveKey.Error() + " with --key or in " + adminKeyVariable,
		keys.ErrGiveNoKey:   "leave out --key and unset " + adminKeyVariable + ", or start it with --node-key",
		keys.ErrGiveAddress: keys.ErrGiveAddress.Error() + " with --admin",
	} {
		if errors.Is(err, cure) {
			text = strings.ReplaceAll(text, cure.Error(), wording)
		}
	}
	return text
}

package cli

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spindle/spindle/internal/keys"
)

type keysCommands struct {
	Init   keysInitCommand   `cmd:"" help:"Make an authority, which stays on this machine."`
	Add    keysAddCommand    `cmd:"" help:"Make key files for clients, nodes, operators or readers."`
	List   keysListCommand   `cmd:"" help:"Show every key, and when it expires."`
	Rotate keysRotateCommand `cmd:"" help:"Make a holder's next key. The old one stays valid until it is revoked."`
	Revoke keysRevokeCommand `cmd:"" help:"End one key, or all of a holder's."`
	Push   keysPushCommand   `cmd:"" help:"Give running nodes the newest access list."`
}

const defaultKeysDir = "spindle-keys"

type keysDirFlag struct {
	Dir path `default:"spindle-keys" placeholder:"DIR" help:"The authority's directory (default: spindle-keys)."`
}

// with holds the directory's lock while it does something.
func (f keysDirFlag) with(do func(*keys.Authority) error) error {
	authority, err := keys.Open(string(f.Dir))
	if err != nil {
		return err
	}
	return errors.Join(do(authority), authority.Close())
}

// command words a keys command for the same directory.
func (f keysDirFlag) command(words string) string {
	return "`keys " + words + choose(f.Dir == defaultKeysDir, "", " --dir "+string(f.Dir)) + "`"
}

func (f keysDirFlag) pushStep(effect string) string {
	return fmt.Sprintf("Run %s with each running node's address. %s", f.command("push --admin ADDR"), effect)
}

// keysChange is the keys that a command touched, and what is left to do.
type keysChange struct {
	keys.Report
	Next []string `json:"next"`
}

func describeKeysChange(w io.Writer, c keysChange) {
	const most = 20
	describeKeys(w, c.Keys[:min(len(c.Keys), most)])
	if len(c.Keys) > most {
		fmt.Fprintf(w, "and %s more\n", number(len(c.Keys)-most))
	}
	list(w, "Next:", c.Next)
}

func describeKeys(w io.Writer, all []keys.Key) {
	if len(all) > 0 {
		fmt.Fprint(w, "ROLE\tNAME\tKEY\tSTATE\tEXPIRES\tFILE\n")
	}
	for _, k := range all {
		expires := choose(k.Expires.IsZero(), "never", k.Expires.Format(time.DateOnly))
		fmt.Fprintf(w, "%s\t%s\t%d\t%s\t%s\t%s\n", k.Role, k.Name, k.Number, k.State, choose(k.File == "", "", expires), k.File)
	}
}

type keysInitCommand struct {
	Dir path `arg:"" default:"spindle-keys" help:"A new or empty directory (default: spindle-keys)."`
	jsonFlag
}

func (*keysInitCommand) Help() string { return example("keys init spindle-keys") }

func (c *keysInitCommand) Run(*environment) error {
	authority, err := keys.Init(string(c.Dir))
	if err != nil {
		return err
	}
	defer authority.Close()
	dir := keysDirFlag{c.Dir}
	return report(c.jsonFlag, keysChange{authority.Report(), []string{
		"Keep " + string(c.Dir) + " secret, off the nodes, and backed up.",
		"Make keys: " + dir.command("add client 1") + ", " + dir.command("add operator NAME") + ", " + dir.command("add node NAME") + ".",
	}}, func(w io.Writer, made keysChange) {
		fmt.Fprintf(w, "Made the authority %s in %s.\n", made.Authority, c.Dir)
		describeKeysChange(w, made)
	})
}

// holderArgs are embedded in each command that changes keys.
type holderArgs struct {
	Role  keys.Role `arg:"" help:"client, node, operator (may do everything on the admin port) or reader (may read the status)."`
	Names []string  `arg:"" name:"name" help:"Names; for clients, ids and ranges such as 1-1000."`
	keysDirFlag
	jsonFlag
}

func (c *holderArgs) change(do func(*keys.Authority, []keys.Holder) (keys.Report, error), next func(keys.Report) []string) error {
	holders, err := keys.ParseHolders(c.Role, c.Names)
	if err != nil {
		return err
	}
	var changed keys.Report
	err = c.with(func(a *keys.Authority) (err error) {
		changed, err = do(a, holders)
		return err
	})
	if err != nil {
		return err
	}
	return report(c.jsonFlag, keysChange{changed, next(changed)}, describeKeysChange)
}

type issueArgs struct {
	holderArgs
	Days *int `placeholder:"N" help:"How long the key lasts (default: 3650). A client's does not expire."`
}

const defaultKeyDays, maxKeyDays = 3650, 36500

func (c *issueArgs) Validate() error {
	switch {
	case c.Days == nil:
		return nil
	case c.Role == keys.RoleClient:
		return errors.New("--days: a client's key does not expire, so leave the flag out, and end the key with `keys revoke`")
	case *c.Days < 1 || *c.Days > maxKeyDays:
		return fmt.Errorf("--days %d: use from 1 to %d", *c.Days, maxKeyDays)
	}
	return nil
}

func (c *issueArgs) issue(do func(*keys.Authority, []keys.Holder, time.Time) (keys.Report, error), next ...string) error {
	days := defaultKeyDays
	if c.Days != nil {
		days = *c.Days
	}
	if c.Role == keys.RoleClient {
		next = slices.Insert(next, 0, c.pushStep("The nodes' files here already have the new keys."))
	}
	return c.change(func(a *keys.Authority, holders []keys.Holder) (keys.Report, error) {
		return do(a, holders, time.Now().AddDate(0, 0, days))
	}, func(keys.Report) []string { return next })
}

type keysAddCommand struct{ issueArgs }

func (*keysAddCommand) Help() string { return example("keys add client 1-1000") }

func (c *keysAddCommand) Run(*environment) error {
	use := "It works at once, with --key FILE or in SPINDLE_ADMIN_KEY."
	switch c.Role {
	case keys.RoleClient:
		use = "It is for `load --key FILE`, or client.LoadKey in Go."
	case keys.RoleNode:
		use = "Name it with `run --node-key FILE`, or as node_key in the configuration."
	}
	return c.issue((*keys.Authority).Add, fmt.Sprintf("Give each %s its file, in secret. %s", c.Role, use))
}

type keysRotateCommand struct{ issueArgs }

func (*keysRotateCommand) Help() string { return example("keys rotate client 7") }

func (c *keysRotateCommand) Run(*environment) error {
	give := fmt.Sprintf("Give each %s its new file, in secret.", c.Role)
	if c.Role == keys.RoleNode {
		give = "Copy each new file over the key file of its node, which takes it up without a restart."
	}
	retire := c.command(fmt.Sprintf("revoke %s %s --old", c.Role, strings.Join(c.Names, " ")))
	return c.issue((*keys.Authority).Rotate, give, "Once it is in use, end the old key with "+retire+".")
}

type keysRevokeCommand struct {
	holderArgs
	Number *uint32 `xor:"which" placeholder:"N" help:"Only the key of this number."`
	Old    bool    `xor:"which" help:"All but the newest key, to end a rotation."`
}

func (*keysRevokeCommand) Help() string { return example("keys revoke client 7 --old") }

func (c *keysRevokeCommand) Run(*environment) error {
	which := keys.Choice{Old: c.Old}
	if c.Number != nil {
		if which.Number = *c.Number; which.Number == 0 {
			return errors.New("--number 0: keys are numbered from 1; leave the flag out to revoke them all")
		}
	}
	revoke := func(a *keys.Authority, holders []keys.Holder) (keys.Report, error) { return a.Revoke(holders, which) }
	return c.change(revoke, func(r keys.Report) []string {
		if len(r.Keys) == 0 {
			return []string{c.pushStep("No key was left to revoke, but a node may not know that yet.")}
		}
		next := []string{c.pushStep("Until then a node accepts what was revoked.")}
		if c.Role == keys.RoleNode {
			next = append(next, "Give operators and readers their files again: an older copy still trusts the revoked key.",
				"If a node's file was stolen, rotate every client's key too, since it has their secrets.")
		}
		return next
	})
}

type keysListCommand struct {
	keysDirFlag
	jsonFlag
}

func (*keysListCommand) Help() string { return example("keys list --dir spindle-keys") }

func (c *keysListCommand) Run(*environment) error {
	var all keys.Report
	err := c.with(func(a *keys.Authority) error {
		all = a.Report()
		return nil
	})
	if err != nil {
		return err
	}
	return report(c.jsonFlag, all, func(w io.Writer, r keys.Report) {
		fmt.Fprintf(w, "Authority %s, access list %d.\n", r.Authority, r.ListVersion)
		describeKeys(w, r.Keys)
	})
}

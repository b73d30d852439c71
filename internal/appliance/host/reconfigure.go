package host

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/node"
	"github.com/spindle/spindle/internal/image/settings"
	"github.com/spindle/spindle/internal/keys"
)

func (h *host) configInForce(context.Context) (adminapi.ConfigText, error) {
	now, _ := h.settings.InForce()
	return adminapi.ConfigText{Text: string(now.Config)}, nil
}

// configure puts a change on trial: at once if it only renews the key, and otherwise by a reboot.
func (h *host) configure(_ context.Context, cmd adminapi.ConfigCommand) error {
	if h.onTrial() {
		return adminapi.ErrOnTrial
	}
	now, _ := h.settings.InForce()
	change := settings.Change{Settings: now, ID: cmd.ID, Within: cmd.Within, MayHalt: h.glance().fault != nil}
	if cmd.Config != nil {
		change.Config = cmd.Config
	}
	if cmd.Key != nil {
		change.Key = cmd.Key
	}
	if err := h.checkChange(&change, cmd.Key != nil); err != nil {
		return fmt.Errorf("nothing was changed: %w", err)
	}
	renewal := h.isRenewal(now, change.Settings)
	if err := h.settings.Propose(change, renewal); err != nil {
		return err
	}
	if !renewal {
		h.restart()
		return nil
	}
	h.mu.Lock()
	h.proposed = time.Now()
	h.mu.Unlock()
	return writeKey(h.keyFile, change.Key)
}

// checkChange also drops a key that is no longer used.
func (h *host) checkChange(change *settings.Change, offersKey bool) error {
	c, err := config.ParseImage(change.Config)
	switch {
	case err != nil:
		return err
	case change.ID == "" || len(change.ID) > 64:
		return errors.New("the change needs an id of up to 64 bytes")
	case c.NodeKey == "" && offersKey:
		return errors.New(`a key is given, but the configuration has none: put node_key = "FILE" in it`)
	case c.NodeKey == "":
		change.Key = nil
	case len(change.Key) == 0:
		return errors.New("the configuration has keys, and the machine has no key file: send one")
	default:
		err = h.checkKey(change.Key)
	}
	return errors.Join(err, adminapi.CheckTrialTime(change.Within))
}

func (h *host) checkKey(key []byte) error {
	offered, err := h.keySummary(key)
	if own := h.glance().desk.KeySummary(); err == nil && own != nil && own.Authority == offered.Authority && own.Node == offered.Node && own.Number > offered.Number {
		return fmt.Errorf("that is key %d of %s, which already has key %d: name the newest file", offered.Number, own.Node, own.Number)
	}
	return err
}

// keySummary fails unless a node could use a key file.
func (h *host) keySummary(key []byte) (keys.Summary, error) {
	path := h.keyFile + ".offered"
	defer func() { _ = os.Remove(path) }() // The next offer replaces it anyway.
	if err := os.WriteFile(path, key, 0o600); err != nil {
		return keys.Summary{}, err
	}
	if _, err := keys.ReadNodeFile(path); err != nil {
		return keys.Summary{}, err
	}
	offered, err := keys.LoadNode(path, h.log)
	if err != nil {
		return keys.Summary{}, err
	}
	return offered.Summary(), nil
}

// isRenewal reports whether a running node can go from one to the other.
func (h *host) isRenewal(from, to settings.Settings) bool {
	desk := h.glance().desk
	if desk == nil || !bytes.Equal(from.Config, to.Config) {
		return false
	}
	own := desk.KeySummary()
	if own == nil {
		return true
	}
	offered, err := h.keySummary(to.Key)
	return err == nil && offered.Authority == own.Authority && offered.Node == own.Node
}

// confirm keeps a change once all of it is in force, since its caller has reached the node with that.
func (h *host) confirm(_ context.Context, cmd adminapi.ConfigCommand) error {
	if _, change := h.settings.InForce(); change != nil {
		g := h.glance()
		if g.health == unreachable || g.fault != nil && !change.MayHalt {
			return h.notServing()
		}
		if g.desk.KeySummary() != nil && !h.usesKey(g.desk, change.Key) {
			return errors.New("it has not taken up the new key")
		}
	}
	return h.settings.Keep(cmd.ID)
}

func (h *host) usesKey(desk *node.Desk, key []byte) bool {
	offered, err := h.keySummary(key)
	own := desk.KeySummary()
	return err == nil && offered.Number == own.Number && offered.ListVersion <= own.ListVersion
}

// writeKey replaces the copy in memory in one step.
func writeKey(path string, key []byte) error {
	if err := os.WriteFile(path+".new", key, 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path)
}

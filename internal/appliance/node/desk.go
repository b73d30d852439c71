package node

import (
	"context"
	"errors"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"time"

	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/adminport"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/monitor"
	"github.com/spindle/spindle/internal/ha"
	"github.com/spindle/spindle/internal/keys"
)

// Desk is the part of a node that operators deal with: its admin port, its keys and its audit log.
// An ordinary node has one of its own. A host keeps one open while its nodes start, stop and fail.
type Desk struct {
	config config.Config
	keys   *keys.Node // Nil without keys.
	admin  *adminport.Server
	audit  *auditLog
	self   func() ha.Member // Nil but in a member's own copy.
}

func newDesk(c config.Config) Desk {
	return Desk{config: c, audit: &auditLog{dir: filepath.Join(c.Data, logDir)}}
}

// OpenDesk listens on the admin port, and follows the key file until ctx ends.
func OpenDesk(ctx context.Context, c config.Config) (*Desk, error) {
	d := new(newDesk(c))
	if err := d.loadKeys(); err != nil {
		return nil, err
	}
	_ = d.attachKeys() // For the latest revocations. The node says so if it fails.
	if err := d.listen(); err != nil {
		return nil, err
	}
	if d.keys != nil {
		go d.keys.Follow(ctx)
	}
	return d, nil
}

func (d *Desk) loadKeys() (err error) {
	if d.config.NodeKey != "" {
		d.keys, err = keys.LoadNode(d.config.NodeKey, d.config.Log)
	}
	return err
}

// attachKeys needs the data directory's lock, which recovery takes.
func (d *Desk) attachKeys() error {
	if d.keys == nil {
		return nil
	}
	return d.keys.Attach(d.config.Data)
}

func (d *Desk) listen() (err error) {
	d.admin, err = adminport.Listen(d.config.Admin, d.keys)
	return err
}

// Serve answers on the admin port. It demands a key if the node has keys.
func (d *Desk) Serve(routes http.Handler) {
	if d.keys != nil {
		routes = d.keys.Guard(d.notingOperators(routes), onlyLooks)
	}
	d.admin.Serve(routes, func(r *http.Request) bool { return r.URL.Path == "/status" || monitor.IsProbe(r) })
}

// onlyLooks is true of the requests that a reader may make.
func onlyLooks(r *http.Request) bool {
	return monitor.IsProbe(r) || r.Method == http.MethodGet && slices.Contains([]string{"/status", "/host", "/log", "/watch", "/tuning"}, r.URL.Path)
}

func (d *Desk) notingOperators(routes http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !onlyLooks(r) && r.URL.Path != "/backup/durable" { // A following backup sends that twice a second.
			caller, _ := keys.Caller(r.Context())
			d.config.Log.Info("admin request", "operator", caller.Name, "key", caller.Number, "from", r.RemoteAddr, "path", r.URL.Path)
		}
		routes.ServeHTTP(w, r)
	})
}

// Close is for a desk from OpenDesk, after Serve.
func (d *Desk) Close() { d.admin.Finish() }

// Config is what the node runs with.
func (d *Desk) Config() config.Config { return d.config }

// Addr is the admin port's.
func (d *Desk) Addr() netip.AddrPort { return d.admin.Addr() }

// KeySummary is nil for a node without keys.
func (d *Desk) KeySummary() *keys.Summary {
	if d.keys == nil {
		return nil
	}
	return new(d.keys.Summary())
}

// PushKeys puts an access list in force.
func (d *Desk) PushKeys(_ context.Context, list adminapi.KeysCommand) (keys.Summary, error) {
	if d.keys == nil {
		return keys.Summary{}, errors.New("it has no keys: start it with --node-key")
	}
	err := d.keys.Update(list.Signed)
	return d.keys.Summary(), err
}

// name is a member's, or else that in the node's key, or its admin address.
func (d *Desk) name() string {
	switch {
	case d.self != nil:
		return d.self().Name
	case d.keys != nil:
		return d.keys.Self().Name
	}
	return d.Addr().String()
}

// Logged serves a request that changes something. It is in the audit log before it acts.
func Logged[C adminport.Command, Result any](d *Desk, name string, do func(context.Context, C) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		adminport.AnswerTo(func(ctx context.Context, command C) (Result, error) {
			caller, _ := keys.Caller(ctx)
			e := adminapi.LogEntry{
				Time: time.Now().UTC(), Node: d.name(), Operator: caller.Name, Key: caller.Number, From: r.RemoteAddr, What: name + command.Arguments(), Outcome: "begun",
			}
			d.record(commandsFile, e)
			result, err := do(ctx, command)
			if e.Outcome = "done"; err != nil {
				e.Outcome = err.Error()
			}
			d.record(commandsFile, e)
			return result, err
		})(w, r)
	}
}

// record goes on if the log cannot be written, since the command may be the cure for the disk.
func (d *Desk) record(file string, e adminapi.LogEntry) {
	if err := d.audit.write(file, e); err != nil {
		d.config.Log.Error("the audit log cannot be written", "error", err)
	}
}

// OwnLog reads the audit log.
func (d *Desk) OwnLog(context.Context) (adminapi.NodeLog, error) {
	l := adminapi.NodeLog{Log: d.audit.read()}
	if d.self != nil {
		l.ID = d.self().ID
	}
	return l, nil
}

package appliance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/net/netutil"

	"github.com/spindle/spindle/journal/archive"
)

// Limits of the admin port.
const (
	adminConnections = 64
	adminTimeout     = 5 * time.Second
	adminHeaderBytes = 8 << 10
)

// adminHeader must be on every request but that for the status. A web page cannot add it.
const adminHeader = "Spindle-Admin"

// adminServer answers HTTP on the housekeeping CPUs.
type adminServer struct {
	listener net.Listener
	server   *http.Server // Nil until it serves.
	cancel   context.CancelFunc

	mu     sync.RWMutex // Held for reading by each request, so that close can wait for them.
	closed bool
}

func listenAdmin(addr netip.AddrPort) (*adminServer, error) {
	listener, err := net.Listen("tcp", addr.String())
	if err != nil {
		return nil, fmt.Errorf("admin port: %w: stop what uses it, or give another address with --admin", err)
	}
	return &adminServer{listener: listener}, nil
}

func (a *adminServer) addr() netip.AddrPort {
	addr := a.listener.Addr().(*net.TCPAddr).AddrPort()
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}

func (n *Node) adminRoutes() http.Handler {
	routes := http.NewServeMux()
	routes.Handle("GET /status", answer(func(context.Context) (Status, error) { return n.Status(), nil }))
	routes.Handle("POST /snapshot", answer(n.Snapshot))
	routes.Handle("POST /pause", answer(func(ctx context.Context) (Status, error) {
		err := n.Pause(ctx)
		return n.Status(), err
	}))
	routes.Handle("POST /resume", answer(func(context.Context) (Status, error) {
		n.Resume()
		return n.Status(), nil
	}))
	routes.Handle("/backup/", archive.NewHandler(n.source(), n.keeper.BackedUp))
	return routes
}

// answer serves a result as JSON, however long it takes, or an error as text.
func answer[Result Status | Snapshot](do func(context.Context) (Result, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		control := http.NewResponseController(w)
		_ = control.SetReadDeadline(time.Time{}) // These fail only if the caller has gone, as does the answer.
		result, err := do(r.Context())
		_ = control.SetWriteDeadline(time.Now().Add(adminTimeout))
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(result)
	}
}

func (a *adminServer) serve(routes http.Handler) {
	ctx, cancel := context.WithCancel(context.Background())
	a.cancel, a.server = cancel, &http.Server{
		ReadTimeout: adminTimeout, WriteTimeout: adminTimeout, MaxHeaderBytes: adminHeaderBytes,
		BaseContext: func(net.Listener) context.Context { return ctx },
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			a.mu.RLock()
			defer a.mu.RUnlock()
			switch {
			case a.closed:
				http.Error(w, "the node is stopping", http.StatusServiceUnavailable)
			case r.URL.Path != "/status" && !fromATool(r):
				http.Error(w, "use the node's IP address, and send the header "+adminHeader+": 1", http.StatusForbidden)
			default:
				routes.ServeHTTP(w, r)
			}
		}),
	}
	go func() { _ = a.server.Serve(netutil.LimitListener(a.listener, adminConnections)) }() // It ends at close.
}

// fromATool keeps out a web page that a browser on a trusted host has open. Another site's page
// cannot send the header, and one whose name was made to resolve to the node shows that name.
func fromATool(r *http.Request) bool {
	_, err := netip.ParseAddrPort(r.Host)
	return err == nil && r.Header.Get(adminHeader) != ""
}

// close returns once no request reads the node any more. It may be called twice.
func (a *adminServer) close() error {
	if a.server != nil {
		a.cancel()
		_ = a.server.Close() // Its only error is the listener's.
		a.mu.Lock()
		a.closed = true
		a.mu.Unlock()
	}
	if err := a.listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

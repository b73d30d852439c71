package appliance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/netip"
	"time"

	"golang.org/x/net/netutil"
)

// Limits of the admin port.
const (
	adminConnections = 64
	adminTimeout     = 5 * time.Second
	adminHeaderBytes = 8 << 10
	maxStatusBytes   = 1 << 20
)

// adminServer answers HTTP on the housekeeping CPUs.
type adminServer struct {
	listener net.Listener
	server   *http.Server // Nil until it serves.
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

func (a *adminServer) serve(status func() Status) {
	routes := http.NewServeMux()
	routes.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(status()) // It fails only if the caller has gone.
	})
	a.server = &http.Server{Handler: routes, ReadTimeout: adminTimeout, WriteTimeout: adminTimeout, MaxHeaderBytes: adminHeaderBytes}
	go func() { _ = a.server.Serve(netutil.LimitListener(a.listener, adminConnections)) }() // It ends at close.
}

// close lets the requests that are being answered finish, since they read the node.
func (a *adminServer) close() error {
	if a.server != nil {
		ctx, cancel := context.WithTimeout(context.Background(), time.Second)
		defer cancel()
		if a.server.Shutdown(ctx) != nil {
			_ = a.server.Close()
		}
	}
	if err := a.listener.Close(); !errors.Is(err, net.ErrClosed) {
		return err
	}
	return nil
}

// FetchStatus asks a node's admin port for its status.
func FetchStatus(ctx context.Context, admin netip.AddrPort) (s Status, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+admin.String()+"/status", nil)
	if err != nil {
		return s, err
	}
	client := http.Client{Timeout: adminTimeout, Transport: &http.Transport{DisableKeepAlives: true}} // No proxy.
	response, err := client.Do(request)
	if err != nil {
		return s, fmt.Errorf("no node answers at %v (%w): start one, or give its address with --admin", admin, errors.Unwrap(err))
	}
	defer response.Body.Close()
	if json.NewDecoder(io.LimitReader(response.Body, maxStatusBytes)).Decode(&s) != nil || s.Role == "" {
		return s, fmt.Errorf("%v answers %q, but not with a node's status: give the admin port with --admin", admin, response.Status)
	}
	return s, nil
}

package appliance

import (
	"bytes"
	"context"
	"crypto/tls"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/netip"

	"github.com/spindle/spindle/internal/keys"
)

const maxAnswerBytes = 1 << 20

// Remote is a node, reached through its admin port.
type Remote struct {
	Admin netip.AddrPort
	// TLS shows a key and checks the node's. It is nil for a node without keys.
	TLS *tls.Config
}

// Status is [Node.Status].
func (r Remote) Status(ctx context.Context) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	s, err := ask[Status](ctx, r, http.MethodGet, "/status", nil)
	if err == nil && s.Role == "" {
		err = fmt.Errorf("%v answers, but not with a node's status: give the admin port with --admin", r.Admin)
	}
	return s, err
}

// Snapshot is [Node.Snapshot].
func (r Remote) Snapshot(ctx context.Context) (Snapshot, error) {
	return ask[Snapshot](ctx, r, http.MethodPost, "/snapshot", nil)
}

// Pause is [Node.Pause], and returns the status after it.
func (r Remote) Pause(ctx context.Context) (Status, error) {
	return ask[Status](ctx, r, http.MethodPost, "/pause", nil)
}

// Resume is [Node.Resume], and returns the status after it.
func (r Remote) Resume(ctx context.Context) (Status, error) {
	return ask[Status](ctx, r, http.MethodPost, "/resume", nil)
}

// PushKeys gives the node a signed access list, and returns once that is in force and durable.
func (r Remote) PushKeys(ctx context.Context, signed []byte) (KeySummary, error) {
	ctx, cancel := context.WithTimeout(ctx, adminBodyTimeout)
	defer cancel()
	return post[KeySummary](ctx, r, "/keys", accessList{signed})
}

// post is ask with a body.
func post[Result adminResult, Question adminQuestion](ctx context.Context, r Remote, path string, question Question) (result Result, err error) {
	body, err := json.Marshal(question)
	if err != nil {
		return result, err
	}
	return ask[Result](ctx, r, http.MethodPost, path, body)
}

func ask[Result adminResult](ctx context.Context, r Remote, method, path string, question []byte) (result Result, err error) {
	admin := r.Admin
	transport := &http.Transport{DisableKeepAlives: true, TLSClientConfig: r.TLS, TLSHandshakeTimeout: adminBodyTimeout} // No proxy.
	response, err := keys.Ask(ctx, transport, admin, method, path, question)
	if err != nil {
		return result, err
	}
	defer response.Body.Close()
	body, err := io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	switch {
	case err != nil:
		return result, fmt.Errorf("the answer of %v: %w", admin, err)
	case response.StatusCode == http.StatusInternalServerError:
		return result, fmt.Errorf("the node at %v: %.2000s", admin, bytes.TrimSpace(body))
	case response.StatusCode != http.StatusOK || json.Unmarshal(body, &result) != nil:
		return result, fmt.Errorf("%v answers %q, which is not a node's answer: give the admin port with --admin", admin, response.Status)
	}
	return result, nil
}

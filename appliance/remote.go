package appliance

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
)

const maxAnswerBytes = 1 << 20

// Remote is a node, reached through its admin port.
type Remote struct {
	Admin netip.AddrPort
}

// Status is [Node.Status].
func (r Remote) Status(ctx context.Context) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, adminTimeout)
	defer cancel()
	s, err := ask[Status](ctx, r, http.MethodGet, "/status")
	if err == nil && s.Role == "" {
		err = fmt.Errorf("%v answers, but not with a node's status: give the admin port with --admin", r.Admin)
	}
	return s, err
}

// Snapshot is [Node.Snapshot].
func (r Remote) Snapshot(ctx context.Context) (Snapshot, error) {
	return ask[Snapshot](ctx, r, http.MethodPost, "/snapshot")
}

// Pause is [Node.Pause], and returns the status after it.
func (r Remote) Pause(ctx context.Context) (Status, error) {
	return ask[Status](ctx, r, http.MethodPost, "/pause")
}

// Resume is [Node.Resume], and returns the status after it.
func (r Remote) Resume(ctx context.Context) (Status, error) {
	return ask[Status](ctx, r, http.MethodPost, "/resume")
}

func ask[Result Status | Snapshot](ctx context.Context, r Remote, method, path string) (result Result, err error) {
	admin := r.Admin
	request, err := http.NewRequestWithContext(ctx, method, "http://"+admin.String()+path, nil)
	if err != nil {
		return result, err
	}
	request.Header.Set(adminHeader, "1")
	client := http.Client{Transport: &http.Transport{DisableKeepAlives: true}} // No proxy.
	response, err := client.Do(request)
	if err != nil {
		return result, fmt.Errorf("no node answers at %v (%w): start one, or give its address with --admin", admin, errors.Unwrap(err))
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

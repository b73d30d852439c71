package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"time"

	"github.com/spindle/spindle/examples/ledger/internal/ledger"
	"github.com/spindle/spindle/netpath/client"
)

const (
	maxBody = 4 << 10
	// patience is longer than any failover.
	patience = 10 * time.Second
)

// front shares one session among all requests, and dials again when that has ended.
type front struct {
	options client.Options
	session chan *client.Session // Holds the one session, or nil, unless a request is looking at it.
}

func newFront(o client.Options) http.Handler {
	o.Service = ledger.Name
	f, routes := &front{o, make(chan *client.Session, 1)}, http.NewServeMux()
	f.session <- nil
	routes.Handle("POST /accounts", serve(f, fromBody[ledger.Open], client.Call[ledger.Account]))
	routes.Handle("POST /transfers", serve(f, fromBody[ledger.Transfer], client.Call[ledger.Account]))
	routes.Handle("POST /holds", serve(f, fromBody[ledger.Hold], client.Call[ledger.Account]))
	routes.Handle("POST /holds/capture", serve(f, fromBody[ledger.Capture], client.Call[ledger.Ended]))
	routes.Handle("POST /holds/release", serve(f, fromBody[ledger.Release], client.Call[ledger.Ended]))
	routes.Handle("GET /accounts/{account}", serve(f, accountInPath, client.Query[ledger.Account]))
	routes.Handle("GET /audit", serve(f, func(*http.Request) (a ledger.Audit, _ error) { return a, nil }, client.Query[ledger.Totals]))
	return http.MaxBytesHandler(http.NewCrossOriginProtection().Handler(routes), maxBody)
}

func fromBody[M client.Message](r *http.Request) (message M, err error) {
	body := json.NewDecoder(r.Body)
	body.DisallowUnknownFields()
	if err = body.Decode(&message); err == nil {
		if _, end := body.Token(); !errors.Is(end, io.EOF) {
			err = errors.New("something follows it")
		}
	}
	if err != nil {
		return message, fmt.Errorf("send one %T as JSON of up to %d bytes: %w", message, maxBody, err)
	}
	return message, nil
}

func accountInPath(r *http.Request) (ledger.Balance, error) {
	account, err := strconv.ParseUint(r.PathValue("account"), 10, 32)
	if err != nil {
		return ledger.Balance{}, errors.New("give the account's number, from 0 to 4294967295")
	}
	return ledger.Balance{Account: uint32(account)}, nil
}

func serve[Req, Rep client.Message](f *front, parse func(*http.Request) (Req, error), send func(context.Context, *client.Session, Req) (Rep, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		request, err := parse(r)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), patience)
		defer cancel()
		var reply Rep
		session, err := f.dial(ctx)
		if err == nil {
			reply, err = send(ctx, session, request)
		}
		if err != nil {
			http.Error(w, err.Error(), statusOf(err))
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(reply) // It fails only if the caller has gone.
	}
}

func (f *front) dial(ctx context.Context) (s *client.Session, err error) {
	select {
	case s = <-f.session:
	case <-ctx.Done():
		return nil, fmt.Errorf("the ledger does not answer: %w", ctx.Err())
	}
	defer func() { f.session <- s }()
	if s != nil && s.Err() == nil {
		return s, nil
	}
	if s != nil {
		_ = s.Close() // It has ended already.
	}
	return client.Dial(ctx, f.options)
}

// statusOf keeps apart what did not happen, and what may have: only 504 is unsafe to send again.
func statusOf(err error) int {
	rejected, ok := errors.AsType[*client.RejectedError](err)
	switch {
	case errors.Is(err, client.ErrOutcomeUnknown):
		return http.StatusGatewayTimeout
	case !ok:
		return http.StatusServiceUnavailable
	case rejected.Code == ledger.CodeForbidden:
		return http.StatusForbidden
	case rejected.Code == ledger.CodeUnknown:
		return http.StatusNotFound
	}
	return http.StatusUnprocessableEntity
}

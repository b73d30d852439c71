package gateway

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/netpath/client"
)

// run keeps a session with the shard until ctx ends.
func (l *link) run(ctx context.Context) {
	select {
	case <-l.following:
	case <-ctx.Done():
		return
	}
	log := l.desk.gateway.Log.With("trader", l.desk.CompID, "shard", l.shard.Name)
	for {
		session, err := l.connect(ctx)
		if err == nil {
			err = errors.Join(l.converse(ctx, session), session.Detach())
		}
		switch {
		case ctx.Err() != nil:
			return
		case errors.Is(err, client.ErrForgotten):
			log.Error("the store is older than the shard's session: "+l.shard.cure(), "error", err)
			return
		case errors.Is(err, errOtherLineage):
			log.Error(l.shard.cure(), "error", err)
			return
		case !errors.Is(err, client.ErrExpired):
			log.Warn("cannot reach a shard, and will go on trying", "error", err)
			sleep(ctx, retryTime)
		}
	}
}

var errOtherLineage = errors.New("the shard has another history than the feed that the gateway follows")

// connect goes on with the link's session, or opens one.
func (l *link) connect(ctx context.Context) (*client.Session, error) {
	old, err := l.resume(ctx)
	if !errors.Is(err, client.ErrExpired) {
		return old, err
	}
	fresh, err := client.Dial(ctx, l.options())
	if err != nil {
		return nil, err
	}
	// A deposed primary may have said that it expired. Now the true one is known to answer.
	if old, err = l.resume(ctx); errors.Is(err, client.ErrExpired) {
		if err = l.moveTo(ctx, fresh); err == nil {
			return fresh, nil
		}
	}
	_ = fresh.Close() // It has sent nothing.
	return old, err
}

func (l *link) options() client.Options {
	return client.Options{Addrs: l.shard.Requests, Service: exchange.Name, Key: l.desk.key, Client: l.desk.Client}
}

func (l *link) resume(ctx context.Context) (*client.Session, error) {
	l.desk.mu.Lock()
	at := l.position
	l.unsent = slices.Clone(l.queue)
	l.desk.mu.Unlock()
	if at.session == "" {
		return nil, client.ErrExpired
	}
	return client.ResumeAt(ctx, l.options(), []byte(at.session), at.first)
}

// moveTo makes a new session the link's. Whatever the expired one had applied has its event before the
// new one's first. So once the desk has had those, the requests that are left have had no effect.
func (l *link) moveTo(ctx context.Context, fresh *client.Session) error {
	feed, place := fresh.Feed(), fresh.Place()
	l.desk.mu.Lock()
	lineage := l.lineage
	l.desk.mu.Unlock()
	if feed.Lineage != lineage {
		return errOtherLineage
	}
	l.shard.await(ctx, feed.From)
	done := make(chan struct{})
	l.desk.post(ctx, func() {
		l.renumber(place)
		close(done)
	})
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// converse returns when the session ends.
func (l *link) converse(ctx context.Context, session *client.Session) error {
	var transmitting sync.WaitGroup
	polling, stop := context.WithCancelCause(ctx)
	defer transmitting.Wait()
	defer stop(nil)
	sent := make(chan struct{}, 1)
	transmitting.Go(func() { l.transmit(polling, session, sent) })
	for {
		if session.InFlight() == 0 { // A Poll takes a thread while it waits.
			select {
			case <-sent:
			case <-polling.Done():
			}
		}
		_, err := session.Poll(polling, time.Minute, func(r *client.Reply) {
			if err := r.Err(); err != nil {
				if err = l.refused(ctx, r, err); err != nil {
					stop(err)
				}
			}
		})
		if err != nil {
			return errors.Join(err, context.Cause(polling))
		}
		ring(l.wake) // The window has room again.
	}
}

// refused reports a rejection after the events before it, so that it has the order's true state.
func (l *link) refused(ctx context.Context, r *client.Reply, err error) error {
	rejection, ok := errors.AsType[*client.RejectedError](err)
	if !ok {
		return fmt.Errorf("request %d: %w", r.Number, err)
	}
	number := r.Number
	l.shard.await(ctx, r.FirstEvent)
	l.desk.post(ctx, func() {
		if r := l.unsettled(number); r != nil {
			l.rejected(r, refusalOf(rejection))
		}
	})
	return nil
}

// transmit commits whatever has been queued, and hands it to the session.
func (l *link) transmit(ctx context.Context, session *client.Session, sent chan struct{}) {
	defer ring(sent)
	for {
		if batch := l.sendable(session); len(batch) > 0 {
			l.desk.gateway.store.Commit()
			if l.desk.gateway.Trace != nil {
				l.stamp(batch)
			}
			for _, r := range batch {
				if r.send(session) != nil {
					return // The session has ended, and Poll says why.
				}
			}
			ring(sent)
			continue
		}
		select {
		case <-l.wake:
		case <-ctx.Done():
			return
		}
	}
}

// sendable stays within a window of the oldest request that is not settled, so that after a restart
// the node still has the reply to each.
func (l *link) sendable(session *client.Session) (batch []*request) {
	room := session.Window() - session.InFlight()
	l.desk.mu.Lock()
	defer l.desk.mu.Unlock()
	n := 0
	for n < min(room, len(l.unsent)) && l.unsent[n].number < l.first+uint64(session.Window()) {
		n++
	}
	batch, l.unsent = l.unsent[:n:n], l.unsent[n:]
	return batch
}

func (l *link) stamp(batch []*request) {
	now := time.Now()
	l.desk.mu.Lock()
	defer l.desk.mu.Unlock()
	for _, r := range batch {
		r.committed = now
	}
}

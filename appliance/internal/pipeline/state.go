package pipeline

import (
	"cmp"
	"context"
	"errors"
	"unsafe"

	"github.com/spindle/spindle/appliance/internal/machine"
	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/layout"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/netpath/mold"
	"github.com/spindle/spindle/netpath/wire"
)

// historyBytes is how much of the feed can be asked for again.
const historyBytes = 32 << 20

// State is a journal, and what its inputs have made of a service.
type State struct {
	Log     *journal.Log
	machine *machine.Machine
	feed    feedHistory
}

// feedHistory keeps events in the form that the feed carries.
type feedHistory struct {
	*mold.History
	message [wire.EventHeaderSize + wire.MaxEventSize]byte
}

func (h *feedHistory) Event(eventType uint16, payload []byte) {
	h.Add(wire.AppendEvent(h.message[:0], eventType, payload))
}

// Recover replays the journal in a data directory into a new service, or starts a journal there.
func Recover(ctx context.Context, dir string, options journal.Options, s service.Service, timeNs int64) (*State, error) {
	m, err := machine.New(s)
	if err != nil {
		return nil, err
	}
	state := &State{machine: m, feed: feedHistory{History: mold.NewHistory(historyBytes)}}
	replay := func(r *journal.Record) error { return cmp.Or(ctx.Err(), state.replay(r)) }
	if state.Log, err = journal.Open(dir, options, replay); err != nil {
		return nil, err
	}
	if state.Log.Last() == 0 {
		if err := state.begin(timeNs); err != nil {
			return nil, errors.Join(err, state.Log.Close())
		}
	}
	return state, nil
}

func (s *State) replay(r *journal.Record) error {
	_, err := s.machine.Apply(r, &s.feed)
	return err
}

// begin commits the first inputs as one batch, so that a crash leaves all or none.
func (s *State) begin(timeNs int64) error {
	batch := s.Log.NewBatch()
	for i, input := range s.machine.Genesis() {
		size := journal.RecordHeaderSize + len(input.Payload)
		r := (*journal.Record)(unsafe.Pointer(&layout.Aligned(size)[0]))
		*r = journal.Record{Size: uint32(size), Type: input.Type, Version: wire.LayoutVersion, Sequence: uint64(i + 1), TimeNs: timeNs}
		copy(r.Payload(), input.Payload)
		batch.Append(r)
		if err := s.replay(r); err != nil {
			return err
		}
	}
	return s.Log.Commit(batch, s.machine.Epoch().Epoch, 0)
}

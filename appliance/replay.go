package appliance

import (
	"bufio"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"

	"github.com/spindle/spindle/appliance/internal/machine"
	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/journal"
	"github.com/spindle/spindle/netpath/wire"
)

// Digests sum up a replay. Neither digest covers times, sessions or resends, so two runs of the
// same requests give the same ones.
type Digests struct {
	LastSequence uint64 `json:"last_sequence"`
	Requests     uint64 `json:"requests"`
	Events       uint64 `json:"events"`
	// StateDigest is the SHA-256 of the service's snapshot.
	StateDigest string `json:"state_digest"`
	// OutputDigest is the SHA-256 of every event and reply, in order.
	OutputDigest string `json:"output_digest"`
}

// Replay applies the journal in a data directory, live or not, to a new instance of a service.
// It changes nothing on disk.
func Replay(ctx context.Context, dir string, s service.Service) (d Digests, err error) {
	m, err := machine.New(s)
	if err != nil {
		return d, err
	}
	state, output := sha256.New(), sha256.New()
	out := outputDigest{bufio.NewWriter(output)}
	err = journal.Read(dir, func(r *journal.Record) error {
		reply, err := m.Apply(r, out)
		if reply != nil {
			d.Requests++
			out.Event(0, reply) // No event has type 0.
		}
		if err != nil {
			return err
		}
		return ctx.Err()
	})
	if err != nil {
		return d, err
	}
	if err := m.Snapshot(state); err != nil {
		return d, fmt.Errorf("snapshot of the replayed service: %w", err)
	}
	_ = out.Flush()
	d.LastSequence, _ = m.Last()
	d.Events = m.NextEvent() - 1
	d.StateDigest, d.OutputDigest = hex.EncodeToString(state.Sum(nil)), hex.EncodeToString(output.Sum(nil))
	return d, nil
}

// outputDigest writes to a hash, which cannot fail.
type outputDigest struct{ *bufio.Writer }

func (o outputDigest) Event(eventType uint16, payload []byte) {
	framed := binary.LittleEndian.AppendUint16(o.AvailableBuffer(), uint16(len(payload)))
	_, _ = o.Write(wire.AppendEvent(framed, eventType, payload))
}

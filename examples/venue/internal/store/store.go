// Package store is the gateway's durable state: the FIX sessions and the orders, in one Pebble
// database, so that a message and what it changes are stored together or not at all.
//
// Changes are applied at once and in order, and Commit makes all that came before it durable. So
// a crash leaves some earlier state whole, and the gateway commits before it tells anyone anything.
//
// A failed read or write ends the process, since the disk's state is then unknown.
package store

import (
	"bytes"
	"errors"
	"fmt"
	"iter"
	"log/slog"
	"os"
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
	"github.com/cockroachdb/pebble/v2/bloom"
	"github.com/cockroachdb/pebble/v2/vfs"
)

const format = "1"

// Store is safe for many goroutines.
type Store struct {
	db  *pebble.DB
	log logger

	applied    atomic.Uint64 // How many batches.
	committing sync.Mutex
	committed  uint64
}

// Open opens or makes a store. A nil file system is the real one.
func Open(dir string, files vfs.FS, log *slog.Logger) (*Store, error) {
	if files == nil {
		if err := os.MkdirAll(dir, 0o700); err != nil {
			return nil, fmt.Errorf("the gateway's store: %w", err)
		}
	}
	s := &Store{log: logger{log}}
	// This version marks what was synced in its log, and so can tell damage from a torn tail.
	options := &pebble.Options{FS: files, Logger: s.log, FormatMajorVersion: pebble.FormatWALSyncChunks}
	options.Levels[0].FilterPolicy = bloom.FilterPolicy(10) // Each order looks for a name that is not there.
	var err error
	if s.db, err = pebble.Open(dir, options); err != nil {
		return nil, fmt.Errorf("cannot open the gateway's store in %s: %w; check that no other gateway uses it", dir, err)
	}
	if found := s.Get(Key{formatKey}); found != nil && string(found) != format {
		return nil, errors.Join(fmt.Errorf("the store in %s has format %.20q, and this binary reads %s: use the one that wrote it", dir, found, format), s.db.Close())
	}
	b := s.Batch()
	b.Set(Key{formatKey}, []byte(format))
	b.Apply()
	return s, nil
}

// Close commits.
func (s *Store) Close() error {
	s.Commit()
	return s.db.Close()
}

// Commit returns once every batch that was applied before it is on disk. Callers share a write.
func (s *Store) Commit() {
	wanted := s.applied.Load()
	s.committing.Lock()
	defer s.committing.Unlock()
	if s.committed < wanted {
		s.committed = s.applied.Load()
		s.must(s.db.LogData(nil, pebble.Sync))
	}
}

// Get returns nil if there is no such key.
func (s *Store) Get(k Key) []byte {
	value, closer, err := s.db.Get(k)
	if errors.Is(err, pebble.ErrNotFound) {
		return nil
	}
	s.must(err)
	defer closer.Close()
	return bytes.Clone(value)
}

// Range yields the entries from one key up to, but without, another. They are valid until the next.
func (s *Store) Range(from, to Key) iter.Seq2[Key, []byte] {
	return func(yield func(Key, []byte) bool) {
		if bytes.Compare(from, to) >= 0 {
			return
		}
		entries, err := s.db.NewIter(&pebble.IterOptions{LowerBound: from, UpperBound: to})
		s.must(err)
		for more := entries.First(); more && yield(entries.Key(), entries.Value()); {
			more = entries.Next()
		}
		s.must(entries.Close())
	}
}

// Under yields the entries whose keys go on from a prefix.
func (s *Store) Under(prefix Key) iter.Seq2[Key, []byte] { return s.Range(prefix, prefix.End()) }

// Batch is changes that happen together. It is for one goroutine, and is applied once.
type Batch struct {
	store   *Store
	changes *pebble.Batch
}

// Batch returns an empty one.
func (s *Store) Batch() *Batch { return &Batch{s, s.db.NewBatch()} }

// Set copies its arguments.
func (b *Batch) Set(k Key, value []byte) { b.store.must(b.changes.Set(k, value, nil)) }

// Delete removes a key, if it is there.
func (b *Batch) Delete(k Key) { b.store.must(b.changes.Delete(k, nil)) }

// DeleteRange removes what Range would yield.
func (b *Batch) DeleteRange(from, to Key) { b.store.must(b.changes.DeleteRange(from, to, nil)) }

// Apply makes the changes visible, but not yet durable.
func (b *Batch) Apply() {
	b.store.must(b.changes.Commit(pebble.NoSync))
	b.store.applied.Add(1)
	b.store.must(b.changes.Close())
}

func (s *Store) must(err error) {
	if err != nil {
		s.log.Fatalf("%v", err)
	}
}

type logger struct{ log *slog.Logger }

func (logger) Infof(string, ...any) {}

func (l logger) Errorf(format string, args ...any) {
	l.log.Error("the store reports a fault", "error", fmt.Sprintf(format, args...))
}

func (l logger) Fatalf(format string, args ...any) {
	l.log.Error("the store has failed: mend its disk, and start the gateway again", "error", fmt.Sprintf(format, args...))
	os.Exit(1)
}

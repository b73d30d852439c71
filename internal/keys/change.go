package keys

import (
	"fmt"
	"os"
	"slices"
	"time"
)

// checkClock keeps a machine whose clock is not set from making keys that have already expired.
func checkClock() error {
	if now := time.Now(); now.Year() < 2025 {
		return fmt.Errorf("this machine's clock says %s, so it is not set: set it before you make keys", stamp(now))
	}
	return nil
}

func unrevoked(entries []*entry) []*entry {
	return slices.DeleteFunc(slices.Clone(entries), (*entry).revoked)
}

// Add makes a key for each holder, or for none. They must be distinct, and have no key but revoked
// ones. The keys of clients do not expire.
func (a *Authority) Add(holders []Holder, expires time.Time) (Report, error) {
	return a.issue(holders, expires, false)
}

// Rotate is Add for holders that have a key, which stays valid.
func (a *Authority) Rotate(holders []Holder, expires time.Time) (Report, error) {
	return a.issue(holders, expires, true)
}

func (a *Authority) issue(holders []Holder, expires time.Time, rotating bool) (Report, error) {
	if err := checkClock(); err != nil {
		return Report{}, err
	}
	held := a.ledger.byHolder()
	var made []*entry
	for _, h := range holders {
		id, err := next(h, held[h], rotating)
		if err != nil {
			return Report{}, err
		}
		e, err := a.newEntry(id, expires)
		if err != nil {
			return Report{}, err
		}
		if _, err := os.Lstat(a.path(e.fileName())); err == nil {
			return Report{}, fmt.Errorf("%s is in the way of %v: move it elsewhere", a.path(e.fileName()), id)
		}
		made, held[h] = append(made, e), append(held[h], e)
	}
	if a.ledger.Entries = append(a.ledger.Entries, made...); len(a.ledger.Entries) > maxEntries {
		a.ledger.Entries = slices.DeleteFunc(a.ledger.Entries, func(e *entry) bool { // A holder's last is kept for its number.
			return e.Role == RoleClient && e.revoked() && e != held[e.Holder][len(held[e.Holder])-1]
		})
	}
	err := a.commit(slices.ContainsFunc(holders, func(h Holder) bool { return h.Role == RoleClient }))
	return a.report(made), err
}

func next(h Holder, held []*entry, rotating bool) (Identity, error) {
	switch hasKey := len(unrevoked(held)) > 0; {
	case h.Name == authorityName:
		return Identity{}, fmt.Errorf("the name %s is the authority's own: choose another", h.Name)
	case hasKey && !rotating:
		return Identity{}, fmt.Errorf("%v already has a key: make its next with `keys rotate %[1]v`", h)
	case !hasKey && rotating:
		return Identity{}, fmt.Errorf("%v has no key to rotate: make one with `keys add %[1]v`", h)
	case len(held) > 0:
		return Identity{h, held[len(held)-1].Number + 1}, nil
	}
	return Identity{h, 1}, h.check()
}

func (a *Authority) newEntry(id Identity, expires time.Time) (e *entry, err error) {
	if e = (&entry{Identity: id, Secret: random(secretSize)}); id.Role != RoleClient {
		e.Serial, e.Expires = newSerial(), expires.UTC().Truncate(time.Second)
		e.Certificate, err = a.certify(e)
	}
	return e, err
}

// Choice picks among a holder's keys. The zero Choice is all of them.
type Choice struct {
	Number uint32 // That one.
	Old    bool   // All but the newest that is not revoked.
}

// Revoke ends the chosen keys of each holder, and reports those that were not revoked before.
// Their files stay.
func (a *Authority) Revoke(holders []Holder, which Choice) (Report, error) {
	held := a.ledger.byHolder()
	var ended []*entry
	for _, h := range holders {
		chosen, err := which.among(h, held[h])
		if err != nil {
			return Report{}, err
		}
		ended = append(ended, chosen...)
	}
	for _, e := range ended {
		e.Secret, e.Certificate = nil, nil
	}
	err := a.commit(len(ended) > 0)
	return a.report(ended), err
}

func (c Choice) among(h Holder, held []*entry) ([]*entry, error) {
	if len(held) == 0 {
		return nil, fmt.Errorf("there is no %v: `keys list` shows who has keys", h)
	}
	if c.Number != 0 {
		i := slices.IndexFunc(held, func(e *entry) bool { return e.Number == c.Number })
		if i < 0 {
			return nil, fmt.Errorf("%v has no key %d: `keys list` shows its keys", h, c.Number)
		}
		held = held[i : i+1]
	}
	if held = unrevoked(held); c.Old && len(held) > 0 {
		held = held[:len(held)-1]
	}
	return held, nil
}

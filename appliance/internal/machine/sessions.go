package machine

import "container/list"

// Session is one client's numbered stream of requests.
type Session struct {
	ID     uint64
	Client uint32
	Window uint32
	Nonce  uint64
	Next   uint64 // The number of the next request to apply.

	replies []byte // The last Window replies. Only a Machine keeps them.
	use     *list.Element
}

type opening struct {
	client uint32
	nonce  uint64
}

// Sessions is the session table. It is a function of the inputs alone, so the receive stage can
// keep a copy that runs ahead of the Machine's and makes the same choices.
type Sessions struct {
	limits    Limits
	byID      map[uint64]*Session
	byOpening map[opening]*Session
	byUse     list.List // The least recently used is at the front.
	windows   uint32
	recent    *Session // The last one found.
}

func newSessions() *Sessions {
	return &Sessions{byID: map[uint64]*Session{}, byOpening: map[opening]*Session{}}
}

// Clone returns a copy without the cached replies.
func (t *Sessions) Clone() *Sessions {
	clone := newSessions()
	clone.limits = t.limits
	for e := t.byUse.Front(); e != nil; e = e.Next() {
		s := *e.Value.(*Session)
		s.replies = nil
		clone.add(&s)
	}
	return clone
}

// Find returns the session with an id, or nil.
func (t *Sessions) Find(id uint64) *Session {
	if t.recent == nil || t.recent.ID != id {
		t.recent = t.byID[id]
	}
	return t.recent
}

// FindOpened returns the session that a client opened with a nonce, or nil.
func (t *Sessions) FindOpened(client uint32, nonce uint64) *Session {
	return t.byOpening[opening{client, nonce}]
}

// Open adds a session, and evicts the least recently used until the limits hold.
func (t *Sessions) Open(id uint64, client uint32, o *Open) *Session {
	for t.byUse.Len() > 0 && (t.byUse.Len() >= int(t.limits.Sessions) || t.windows+o.Window > t.limits.Replies) {
		t.Close(t.byUse.Front().Value.(*Session))
	}
	s := &Session{ID: id, Client: client, Window: o.Window, Nonce: o.Nonce, Next: 1}
	t.add(s)
	return s
}

func (t *Sessions) add(s *Session) {
	t.byID[s.ID], t.byOpening[opening{s.Client, s.Nonce}] = s, s
	s.use = t.byUse.PushBack(s)
	t.windows += s.Window
}

// Advance counts one request of a session.
func (t *Sessions) Advance(s *Session) {
	s.Next++
	t.byUse.MoveToBack(s.use)
}

// Close removes a session.
func (t *Sessions) Close(s *Session) {
	delete(t.byID, s.ID)
	delete(t.byOpening, opening{s.Client, s.Nonce})
	t.byUse.Remove(s.use)
	t.windows -= s.Window
	t.recent = nil
}

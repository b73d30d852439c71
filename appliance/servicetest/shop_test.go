package servicetest

import (
	"fmt"
	"io"
	"regexp"
	"runtime"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/service"
)

type (
	// Put stores a count under a key for an hour. A count of zero is rejected.
	Put struct {
		Key, Count int64
		Note       service.Text[[16]byte] `since:"2"`
	}
	Get     struct{ Key int64 }
	Stock   struct{ Key, Count int64 }
	Expire  struct{ Key int64 }
	Arrived struct{ Key, Count int64 } // On the feed "depot".
	Other   struct{}
)

func (Put) TypeID() uint16     { return 1 }
func (Get) TypeID() uint16     { return 2 }
func (Stock) TypeID() uint16   { return 3 }
func (Expire) TypeID() uint16  { return 4 }
func (Arrived) TypeID() uint16 { return 1 }
func (Other) TypeID() uint16   { return 9 }

var errZero = &service.Rejection{Code: 7, Reason: "the count is zero"}

// shop is a sound service, until a flaw is added to it.
type shop struct {
	flaw
	stock   map[int64]int64
	changes service.Topic[Stock]
	expiry  service.Timer[Expire]
	reply   Stock // A local one would move to the heap, since a flaw gets a pointer to it.

	// For flaws to use. None is saved.
	number int64
	list   []int64
	last   *Put
	lists  map[int64][]int64
	big    map[int64][20]int64
	value  any
}

// flaw is what a shop does besides its work.
type flaw struct {
	onPut    func(*shop, *service.Context, *Put, *Stock)
	onGet    func(*shop, *Stock)
	onExpire func(*shop)
	onArrive func(*shop)
	snapshot func(*shop, io.Writer) error
	restore  func(*shop, io.Reader) error
	onNew    func()
}

func (f flaw) newShop() service.Service {
	if f.onNew != nil {
		f.onNew()
	}
	return &shop{flaw: f, stock: map[int64]int64{}, lists: map[int64][]int64{}, big: map[int64][20]int64{}}
}

func (*shop) Name() string                      { return "shop" }
func (*shop) Versions() (oldest, newest uint32) { return 1, 2 }

func (s *shop) Register(r *service.Registry) {
	service.Handle(r, s.put)
	service.Query(r, s.get)
	service.Follow(r, "depot", s.arrive)
	s.changes, s.expiry = service.Publish[Stock](r), service.OnTimer(r, s.expire)
}

func (s *shop) put(c *service.Context, p *Put) (Stock, error) {
	if p.Count == 0 {
		return Stock{}, errZero
	}
	s.stock[p.Key], s.reply = p.Count, Stock{p.Key, p.Count}
	if s.onPut != nil {
		s.onPut(s, c, p, &s.reply)
	}
	return s.reply, s.expiry.Set(c, Expire{p.Key}, c.Time().Add(time.Hour))
}

func (s *shop) get(_ *service.Context, g *Get) (Stock, error) {
	if s.reply = (Stock{g.Key, s.stock[g.Key]}); s.onGet != nil {
		s.onGet(s, &s.reply)
	}
	return s.reply, nil
}

func (s *shop) expire(c *service.Context, e *Expire) {
	delete(s.stock, e.Key)
	if s.changes.Emit(c, Stock{e.Key, -int64(c.Time().Minute())}); s.onExpire != nil {
		s.onExpire(s)
	}
}

func (s *shop) arrive(c *service.Context, a *Arrived) {
	s.stock[a.Key] += a.Count
	if s.changes.Emit(c, Stock{a.Key, s.stock[a.Key]}); s.onArrive != nil {
		s.onArrive(s)
	}
}

func (s *shop) Snapshot(w io.Writer) error {
	if s.snapshot != nil {
		return s.snapshot(s, w)
	}
	return service.SaveMap(w, s.stock)
}

func (s *shop) Restore(r io.Reader) error {
	if s.restore != nil {
		return s.restore(s, r)
	}
	return service.LoadMap(r, s.stock)
}

// day has an input of each kind. Its sequences are in the comments.
func day(k *Kit) {
	put(k, 1, 10)                                    // 3 opens the session, and 4.
	put(k, 2, 20)                                    // 5
	_, _ = Query[Stock](k, 1, Get{1})                // After 5.
	put(k, 3, 0)                                     // 6, rejected.
	Deliver(k, "depot", Arrived{1, 5})               // 7
	_, _ = Query[Stock](k, 1, Get{2})                // After 7.
	k.Advance(time.Hour)                             // 8 and 9
	_, _ = Call[Stock](k, 2, Put{Key: 4, Count: 40}) // 10 opens the session, and 11.
}

func put(k *Kit, key, count int64) { _, _ = Call[Stock](k, 1, Put{Key: key, Count: count}) }

// failure returns the message with which a Kit fails the test, or nothing.
func failure(t *testing.T, f flaw, use func(*Kit)) (message string) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		use(start(t, func(values ...any) {
			message = fmt.Sprint(values...)
			runtime.Goexit()
		}, f.newShop, 0))
	}()
	<-done
	return message
}

func checked(history func(*Kit)) func(*Kit) {
	return func(k *Kit) {
		history(k)
		k.Check()
	}
}

func expect(t *testing.T, message, pattern string) {
	t.Helper()
	if !regexp.MustCompile("(?s)^" + pattern).MatchString(message) {
		t.Errorf("the failure is\n%s\nand does not match\n%s", message, pattern)
	}
}

package servicetest

import (
	"errors"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/testenv"
)

func emitAll(s *shop, c *service.Context, _ *Put, _ *Stock) {
	for key, count := range s.stock {
		s.changes.Emit(c, Stock{key, count})
	}
}

func saveWithNumber(s *shop, w io.Writer) error {
	return errors.Join(service.SaveMap(w, s.stock), service.Save(w, &s.number))
}

func loadWithNumber(s *shop, r io.Reader) error {
	return errors.Join(service.LoadMap(r, s.stock), service.Load(r, &s.number))
}

func inReply(value func(*shop) int64) flaw {
	return flaw{onPut: func(s *shop, _ *service.Context, p *Put, reply *Stock) {
		if p.Key == 2 {
			reply.Count = value(s)
		}
	}}
}

func TestEachFlawIsCaughtAtItsSequence(t *testing.T) {
	testenv.Slow(t)
	var shared int64
	for name, c := range map[string]struct {
		flaw
		want string
	}{
		"a handler ranges over a map of two keys": {
			flaw{onPut: emitAll},
			`replay is not deterministic at sequence 5 \(Put{Key:2 Count:20 Note:} from client 1\)\n` +
				` +expected: reply Stock{Key:2 Count:20}, event Stock{Key:. .*\n +got: +reply .*, event Stock{Key:. .*ranges over a map`,
		},
		"Snapshot ranges over a map": {
			flaw{snapshot: func(s *shop, w io.Writer) error {
				var all []Stock
				for key, count := range s.stock {
					all = append(all, Stock{key, count})
				}
				return service.SaveSlice(w, all)
			}},
			`Snapshot writes one state in different ways at sequence 5 .*expected: a snapshot of 48 bytes.*SaveMap`,
		},
		"random numbers":    {inReply(func(*shop) int64 { return rand.Int64() }), `replay is not deterministic at sequence 5 .*random`},
		"the clock":         {inReply(func(*shop) int64 { return time.Now().UnixNano() }), `replay is not deterministic at sequence 5 .*wall clock.*Context.Time`},
		"the clock's day":   {inReply(func(*shop) int64 { return int64(time.Now().Day()) }), `replay is not deterministic at sequence 5 .*wall clock`},
		"the clock's year":  {inReply(func(*shop) int64 { return int64(time.Now().Year()) }), `replay is not deterministic at sequence 5 .*wall clock`},
		"a closed Thursday": {inReply(func(*shop) int64 { return min(1, int64(time.Now().Weekday()^time.Thursday)) }), `replay is not deterministic at sequence 5 .*wall clock`},
		"a timer by the clock": {
			flaw{onPut: func(s *shop, c *service.Context, _ *Put, _ *Stock) {
				_ = s.expiry.Set(c, Expire{99}, time.Now().AddDate(100, 0, 0))
			}},
			`replay is not deterministic at sequence 4 .*expected: the pending timer Expire{Key:99} due at 2100-.*wall clock`,
		},
		"a package's variable": {inReply(func(*shop) int64 { shared++; return shared }), `replay is not deterministic at sequence 5 .*package's variable`},
		"a package's variable that the constructor resets": {
			flaw{onNew: func() { shared = 0 }, onPut: func(_ *shop, _ *service.Context, _ *Put, reply *Stock) { shared++; reply.Count = shared }},
			`one instance affects another at sequence 5 .*share`,
		},
		"an omitted field that shows in a reply": {
			flaw{onPut: func(s *shop, _ *service.Context, _ *Put, reply *Stock) { s.number++; reply.Count = s.number }},
			`an instance restored from the snapshot of sequence 4 differs at sequence 5 .*expected: reply Stock{Key:2 Count:2}\n +got: +reply Stock{Key:2 Count:1}\n.*not as before: .*number`,
		},
		"an omitted field that shows in a later query": {
			flaw{onArrive: func(s *shop) { s.number++ }, onGet: func(s *shop, reply *Stock) { reply.Count = s.number }},
			`an instance restored from the snapshot of sequence 7 differs at the query after sequence 7 \(Get{Key:2} from client 1\)`,
		},
		"an omitted field that the test never looks at": {
			flaw{onExpire: func(s *shop) { s.number++ }, onGet: func(s *shop, reply *Stock) { reply.Count = s.number }},
			`an instance restored from the snapshot of sequence 8 differs at the query after sequence 11 \(.*Check sent once more\)`,
		},
		"a field that Restore forgets": {
			flaw{onExpire: func(s *shop) { s.number++ }, snapshot: saveWithNumber},
			`an instance restored from the snapshot of sequence 8 differs at sequence 8 \(timer Expire{Key:1} due at 2030-01-01T01:00:00Z\)`,
		},
		"Restore fails": {flaw{restore: func(*shop, io.Reader) error { return io.ErrNoProgress }}, `a snapshot cannot be restored at sequence 1 .*Restore: multiple Read`},
		"Snapshot panics": {
			flaw{snapshot: func(s *shop, _ io.Writer) error { _ = s.list[:len(s.stock)]; return nil }},
			`the service fails in a replay at sequence 4 .*Snapshot: the service panicked`,
		},
		"Snapshot writes": {
			flaw{snapshot: func(s *shop, w io.Writer) error { s.number = 0; return service.SaveMap(w, s.stock) },
				onPut: func(s *shop, _ *service.Context, _ *Put, reply *Stock) { s.number++; reply.Count = s.number }},
			`an instance that took no snapshots differs at sequence 5 `,
		},
		"a query writes": {
			flaw{onGet: func(s *shop, reply *Stock) { s.stock[reply.Key] += reply.Key - 1 }},
			`a query changes the state at the query after sequence 7 \(Get{Key:2} from client 1\).*Make it a request`,
		},
		"a query writes what is not saved": {
			flaw{onGet: func(s *shop, _ *Stock) { s.number++ }, onPut: func(s *shop, _ *service.Context, _ *Put, reply *Stock) { reply.Count = s.number }},
			`a query changes the state at the query after sequence 5 .*Count:1}, at sequence 11 `,
		},
		"a handler keeps its message": {
			flaw{onPut: func(s *shop, _ *service.Context, p *Put, reply *Stock) {
				if s.last != nil {
					reply.Count = s.last.Count
				}
				s.last = p
			}},
			`the service reads a message after its handler has returned at sequence 5 `,
		},
		"a handler changes its message": {flaw{onPut: func(_ *shop, _ *service.Context, p *Put, _ *Stock) { p.Count++ }}, `sequence 4 .*changed its message`},
		"a request panics":              {inReply(func(s *shop) int64 { return s.list[0] }), `sequence 5 \(Put{Key:2 .*panicked: .*index out of range.*check_test.go.*shop_test.go:\d+ \S+$`},
		"a query panics":                {flaw{onGet: func(*shop, *Stock) { panic("no") }}, `the query after sequence 5 \(Get{Key:1} .*panicked: no`},
		"a timer panics":                {flaw{onExpire: func(*shop) { panic("no") }}, `sequence 8 \(timer Expire{Key:1} .*panicked: no`},
		"a followed event panics":       {flaw{onArrive: func(*shop) { panic("no") }}, `sequence 7 \(Arrived{Key:1 Count:5} from feed "depot"\).*panicked: no`},
	} {
		t.Run(name, func(t *testing.T) { expect(t, failure(t, c.flaw, checked(day)), c.want) })
	}
}

func TestAMapThatAllInstancesShareIsCaught(t *testing.T) {
	all := map[int64]int64{}
	f := flaw{
		onPut:    func(_ *shop, _ *service.Context, p *Put, _ *Stock) { all[p.Key] = p.Count },
		snapshot: func(_ *shop, w io.Writer) error { return service.SaveMap(w, all) },
		restore:  func(_ *shop, r io.Reader) error { return service.LoadMap(r, all) },
	}
	expect(t, failure(t, f, checked(func(k *Kit) { put(k, 1, 10) })), `a new instance is not as the first was at sequence 1 .*share`)
}

func TestAChangeToTheLiveInstanceIsCaught(t *testing.T) {
	expect(t, failure(t, flaw{}, checked(func(k *Kit) {
		put(k, 1, 10)
		k.Service().(*shop).stock[7] = 7
	})), `the test's own instance differs from its replays at sequence 4 .*Kit.Service`)
}

func TestALongHistoryNamesTheVerySequence(t *testing.T) {
	testenv.Slow(t)
	long := checked(func(k *Kit) {
		for i := range int64(1000) {
			put(k, i%5, i+1) // At sequence i+4.
		}
	})
	at := func(count int64, do func(*shop)) func(*shop, *service.Context, *Put, *Stock) {
		return func(s *shop, _ *service.Context, p *Put, _ *Stock) {
			if p.Count == count {
				do(s)
			}
		}
	}
	silent := flaw{snapshot: saveWithNumber, restore: loadWithNumber, onPut: at(610, func(s *shop) {
		for key := range s.stock {
			s.number = key
		}
	})}
	expect(t, failure(t, silent, long), `replay is not deterministic at sequence 613 `)
	expect(t, failure(t, flaw{snapshot: saveWithNumber, onPut: at(777, func(s *shop) { s.number = 1 })}, long), `.* of sequence 780 differs at sequence 780 `)
	expect(t, failure(t, flaw{onPut: at(921, func(s *shop) { s.value = new(byte) })}, long), `a handler allocates at sequence 924 `)
}

package service_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"maps"
	"strings"
	"testing"

	"github.com/spindle/spindle/appliance/service"
)

type (
	oldAccount struct {
		Balance int64
		Frozen  bool
	}
	account struct {
		Balance int64
		Frozen  bool
		Tier    uint8 // In the old one's padding.
		Name    service.Text[[8]byte]
		Limits  service.List[int16, [2]int16]
	}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func saved[V any](t testing.TB, m map[uint32]V) *bytes.Buffer {
	var b bytes.Buffer
	must(t, service.SaveMap(&b, m))
	return &b
}

func TestStateMayGainFieldsAndParts(t *testing.T) {
	old, want := map[uint32]oldAccount{}, map[uint32]account{}
	for id := range uint32(300) {
		old[id], want[id] = oldAccount{int64(id) - 9, id%2 == 0}, account{Balance: int64(id) - 9, Frozen: id%2 == 0}
	}
	got, fees := map[uint32]account{}, int64(0)
	snapshot := saved(t, old)
	if !bytes.Equal(snapshot.Bytes(), saved(t, want).Bytes()) {
		t.Error("fields that are zero change the bytes, or the order of a map does")
	}
	must(t, errors.Join(service.LoadMap(snapshot, got), service.Load(snapshot, &fees)))
	if !maps.Equal(got, want) || fees != 0 {
		t.Errorf("got %v and %d", got, fees)
	}
}

func TestAnOlderBinaryRefusesStateThatItWouldLose(t *testing.T) {
	for _, a := range []account{{Tier: 1}, {Name: service.TextOf[[8]byte]("x")}} {
		if err := service.LoadMap(saved(t, map[uint32]account{1: a}), map[uint32]oldAccount{}); err == nil || !strings.Contains(err.Error(), "fields that this binary lacks") {
			t.Errorf("%+v: %v", a, err)
		}
	}
}

func TestStateThatCannotBeSavedOrLoadedSaysWhy(t *testing.T) {
	var two bytes.Buffer
	must(t, service.SaveSlice(&two, []int64{1, 2}))
	for want, err := range map[string]error{
		".Owner is string":     service.Save(new(bytes.Buffer), &struct{ Owner string }{}),
		"is *int64":            service.SaveMap(new(bytes.Buffer), map[int8]*int64{}),
		"has 2 values":         service.Load(bytes.NewReader(two.Bytes()), new(int64)),
		"ends in the middle o": service.LoadSlice(bytes.NewReader(two.Bytes()[:21]), new([]int64)),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %s", err, want)
		}
	}
}

func TestTextsAndListsKeepToTheirRoom(t *testing.T) {
	var a account
	const text = `{"Balance":0,"Frozen":false,"Tier":0,"Name":"Zoë 123","Limits":[1,-2]}`
	must(t, json.Unmarshal([]byte(text), &a))
	before := a
	for err, want := range map[error]error{
		errors.Join(a.Name.Set("123456789")): service.ErrTooLong, errors.Join(a.Name.Set("\xff")): service.ErrNotUTF8,
		errors.Join(a.Limits.Append(3)): service.ErrTooLong, json.Unmarshal([]byte(`{"Limits":[1,2,3]}`), &a): service.ErrTooLong,
	} {
		if !errors.Is(err, want) || a != before {
			t.Errorf("got %v and %+v, want %v", err, a, want)
		}
	}
	if again, err := json.Marshal(a); string(again) != text {
		t.Errorf("got %s (%v)", again, err)
	}
	if must(t, a.Name.Set("Z")); a.Name != service.TextOf[[8]byte]("Z") {
		t.Error("a text keeps some of the one before")
	}
}

func FuzzLoadMap(f *testing.F) {
	var a account
	must(f, errors.Join(a.Name.Set("é"), a.Limits.Append(7)))
	f.Add(saved(f, map[uint32]account{1: a, 2: {Frozen: true}}).Bytes())
	f.Fuzz(func(t *testing.T, snapshot []byte) {
		first, second := map[uint32]account{}, map[uint32]account{}
		if service.LoadMap(bytes.NewReader(snapshot), first) != nil {
			return
		}
		_, err := json.Marshal(first) // It reads every text and list.
		if must(t, errors.Join(err, service.LoadMap(saved(t, first), second))); !maps.Equal(first, second) {
			t.Errorf("%v came back as %v", first, second)
		}
	})
}

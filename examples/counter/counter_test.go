package main

import (
	"errors"
	"testing"
	"time"

	"github.com/spindle/spindle/appliance/servicetest"
)

const client = 1

func TestCounter(t *testing.T) {
	k := servicetest.New(t, newCounter)

	if total, err := servicetest.Call[Total](k, client, Add{Amount: 5}); err != nil || total.Value != 5 {
		t.Errorf("adding 5 gives %+v, %v", total, err)
	}
	if _, err := servicetest.Call[Total](k, client, Add{Amount: -6}); !errors.Is(err, errRange) {
		t.Errorf("going below zero gives %v", err)
	}

	if _, err := servicetest.Call[Total](k, client, ResetIn{Seconds: 60}); err != nil {
		t.Fatal(err)
	}
	k.Advance(59 * time.Second)
	if total, err := servicetest.Query[Total](k, client, Get{}); err != nil || total.Value != 5 {
		t.Errorf("before the reset the total is %+v, %v", total, err)
	}
	k.Advance(time.Second)
	if events := servicetest.Events[Total](k); len(events) != 2 || events[1].Value != 0 {
		t.Errorf("after the reset the events are %+v", events)
	}

	// This replays the inputs above, restores snapshots, fails over, and looks for allocations.
	k.Check()
}

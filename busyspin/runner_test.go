package busyspin

import (
	"testing"
	"time"
)

func TestEveryLongGapIsAStallNotOnlyTheLongest(t *testing.T) {
	var r *Runner
	gaps := []time.Duration{40 * time.Millisecond, 10 * time.Millisecond, 10 * time.Millisecond, 0}
	r = NewRunner(newWaiter(t, Options{Strategy: Spin}), StageFunc(func(int64) int {
		time.Sleep(gaps[0])
		if gaps = gaps[1:]; len(gaps) == 0 {
			r.Stop()
		}
		return 1
	}))
	r.Run()
	if c := r.Counters()[0]; c.Stalls < 3 || c.LongestGap < 40*time.Millisecond {
		t.Errorf("%d stalls, the longest of %v", c.Stalls, c.LongestGap)
	}
}

package busyspin

// Progress returns a number that grows with every turn, busy or idle. Any goroutine may call it, and
// it allocates nothing. To tell a blocked thread from one that hangs, wake its Waiter in between.
func (r *Runner) Progress() (sum uint64) {
	for i := range r.stages {
		sum += r.stages[i].work.Load() + r.stages[i].idle.Load()
	}
	return sum
}

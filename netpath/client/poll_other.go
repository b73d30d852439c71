//go:build !linux

package client

import (
	"time"

	"golang.org/x/sys/unix"
)

// pollFor may return early, so its result does not matter.
func pollFor(fds []unix.PollFd, d time.Duration) {
	_, _ = unix.Poll(fds, int((d+time.Millisecond-1)/time.Millisecond))
}

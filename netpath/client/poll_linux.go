package client

import (
	"time"

	"golang.org/x/sys/unix"
)

// pollFor may return early, so its result does not matter.
func pollFor(fds []unix.PollFd, d time.Duration) {
	timeout := unix.NsecToTimespec(int64(d))
	_, _ = unix.Ppoll(fds, &timeout, nil)
}

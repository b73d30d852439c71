package busyspin

import (
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The results of these calls are dropped: each may return early for any reason, since the
// caller polls again. What blocks goes through Syscall, so that a collection need not wait.

func yield() { unix.RawSyscallNoError(unix.SYS_SCHED_YIELD, 0, 0, 0) }

// tightenTimers stops the kernel from adding 50 µs to the calling thread's sleeps.
func tightenTimers() { _ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0) }

func nap(d time.Duration) {
	t := unix.NsecToTimespec(int64(d))
	_ = unix.Nanosleep(&t, nil)
}

const (
	futexWaitPrivate = 128
	futexWakePrivate = 129
)

// parking sleeps on a futex, or, where there are descriptors to watch, on those and an eventfd.
type parking struct {
	watched []unix.PollFd // The eventfd is first.
	eventfd uintptr
	timeout unix.Timespec
}

func (p *parking) open(descriptors []int) error {
	if len(descriptors) == 0 {
		return nil
	}
	for _, fd := range descriptors {
		if _, err := unix.FcntlInt(uintptr(fd), unix.F_GETFD, 0); err != nil {
			return fmt.Errorf("descriptor %d: %w: give only open ones", fd, err)
		}
	}
	event, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return err
	}
	p.eventfd = uintptr(event)
	for _, fd := range append([]int{event}, descriptors...) {
		p.watched = append(p.watched, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	return nil
}

func (p *parking) park(state *atomic.Uint32, timeout time.Duration) {
	var limit *unix.Timespec
	if timeout > 0 {
		p.timeout, limit = unix.NsecToTimespec(int64(timeout)), &p.timeout
	}
	if p.watched == nil {
		_, _, _ = unix.Syscall6(unix.SYS_FUTEX, uintptr(unsafe.Pointer(state)), futexWaitPrivate, wantsWake,
			uintptr(unsafe.Pointer(limit)), 0, 0)
		return
	}
	if n, _ := unix.Ppoll(p.watched, limit, nil); n > 0 && p.watched[0].Revents != 0 {
		var count uint64
		_, _, _ = unix.RawSyscall(unix.SYS_READ, p.eventfd, uintptr(unsafe.Pointer(&count)), unsafe.Sizeof(count))
	}
}

func (p *parking) unpark(state *atomic.Uint32) {
	if p.watched == nil {
		_, _, _ = unix.RawSyscall(unix.SYS_FUTEX, uintptr(unsafe.Pointer(state)), futexWakePrivate, 1)
		return
	}
	one := uint64(1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, p.eventfd, uintptr(unsafe.Pointer(&one)), unsafe.Sizeof(one))
}

func (p *parking) close() error {
	if p.watched == nil {
		return nil
	}
	p.watched = nil
	return unix.Close(int(p.eventfd))
}

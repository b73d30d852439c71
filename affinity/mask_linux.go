package affinity

import (
	"errors"
	"fmt"
	"math/bits"
	"unsafe"

	"golang.org/x/sys/unix"
)

// kernelMask is the kernel's array of unsigned longs. unix.CPUSet stops at 1,024 CPUs, and the
// kernel refuses to fill a mask that is shorter than its own.
type kernelMask [MaxCPUs / bits.UintSize]uint

func toKernel(cpus CPUSet) *kernelMask {
	var m kernelMask
	for _, cpu := range cpus.CPUs() {
		m[cpu/bits.UintSize] |= 1 << (cpu % bits.UintSize)
	}
	return &m
}

func (m *kernelMask) cpus() CPUSet {
	var b bitmap
	for i, word := range m {
		for ; word != 0; word &= word - 1 {
			b.add(i*bits.UintSize + bits.TrailingZeros(word))
		}
	}
	return b.freeze()
}

func (m *kernelMask) syscall(trap uintptr, tid int) error {
	if _, _, errno := unix.Syscall(trap, uintptr(tid), unsafe.Sizeof(*m), uintptr(unsafe.Pointer(m))); errno != 0 {
		return errno
	}
	return nil
}

func getMask(tid int) (CPUSet, error) {
	var m kernelMask
	err := m.syscall(unix.SYS_SCHED_GETAFFINITY, tid)
	return m.cpus(), err
}

func setMask(tid int, cpus CPUSet) error {
	err := toKernel(cpus).syscall(unix.SYS_SCHED_SETAFFINITY, tid)
	switch {
	case errors.Is(err, unix.EINVAL):
		return fmt.Errorf("absent, offline or outside the process's cpuset; choose a CPU that it allows: %w", err)
	case errors.Is(err, unix.EPERM):
		return fmt.Errorf("a sandbox forbids sched_setaffinity; allow that call: %w", err)
	}
	return err
}

func currentMask() (CPUSet, error) { return getMask(0) }

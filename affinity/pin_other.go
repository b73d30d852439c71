//go:build !linux

package affinity

import (
	"errors"
	"fmt"
)

var errNotLinux = fmt.Errorf("thread affinity needs Linux: %w", errors.ErrUnsupported)

func pinThread(int) error { return errNotLinux }

func confineThreads(CPUSet) error { return errNotLinux }

func currentMask() (CPUSet, error) { return CPUSet{}, errNotLinux }

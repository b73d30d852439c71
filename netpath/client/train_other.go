//go:build !linux

package client

import "errors"

func canSegment(int) bool { return false }

type segmenter struct{}

func (*segmenter) write(int, []byte, int) error { return errors.ErrUnsupported }

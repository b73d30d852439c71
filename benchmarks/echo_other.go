//go:build !linux

package benchmarks

import "errors"

type echoWire struct{}

func newEchoWire() (*echoWire, error)         { return nil, errors.ErrUnsupported }
func (*echoWire) atServer(func() error) error { return errors.ErrUnsupported }
func (*echoWire) atClient(func() error) error { return errors.ErrUnsupported }
func (*echoWire) close()                      {}

//go:build !linux

package tuning

import "errors"

func readSpread(string) (uint32, error) { return 0, errors.ErrUnsupported }

func writeSpread(string, uint32) error { return errors.ErrUnsupported }

// Package rest sleeps until a context ends.
package rest

import (
	"context"
	"time"
)

// For waits for d, and reports whether ctx has lasted.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(d):
		return true
	}
}

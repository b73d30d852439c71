//go:build !amd64 || !go1.26 || go1.27

package busyspin

import (
	"fmt"
	"runtime"
)

func tick() {}

func checkGuard() error {
	return fmt.Errorf("the guard is not built for %s on %s: build with Go 1.26 for amd64", runtime.Version(), runtime.GOARCH)
}

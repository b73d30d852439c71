// Package venuetest finds what the venue's tests need from the machine, and starts venues for them.
package venuetest

import (
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"
	"time"
)

// Missing ends a test that cannot run here: it skips on a developer's machine and fails in CI.
func Missing(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") != "" {
		t.Fatalf("CI must provide %s", what)
	}
	t.Skipf("needs %s; `make test` provides it", what)
}

// Slow skips a test under -short.
func Slow(t testing.TB) {
	t.Helper()
	if testing.Short() {
		t.Skip("too slow for -short")
	}
}

// Tool requires a program, and returns its path.
func Tool(t testing.TB, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		Missing(t, "the program "+name)
	}
	return path
}

// Module returns the top folder of the venue's module.
func Module() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// OutsideData returns the path of third-party data that is kept beside Spindle's checkout, because
// it may not be redistributed. It skips the test where that data is absent.
func OutsideData(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Module(), "..", "..", "..", "shared", "data", name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("third-party data is not beside this checkout: %v", err)
	}
	return path
}

// Dir returns a temporary folder that PostgreSQL's user can enter, on a real disk, which /tmp may not be.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("/var/tmp", "venue-test-") //nolint:usetesting // t.TempDir is private.
	if err == nil {
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		err = os.Chmod(dir, 0o755)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// Await polls until a condition holds, and fails the test if that takes a minute.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

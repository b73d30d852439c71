// Package testenv finds what tests need from the machine.
package testenv

import (
	"errors"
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

// Root requires root. Such tests are named TestRoot..., and `make test` runs them through sudo.
func Root(t testing.TB) {
	t.Helper()
	if os.Geteuid() != 0 {
		Missing(t, "root")
	}
}

// Tool requires a program, and returns its path.
func Tool(t testing.TB, name string) string {
	t.Helper()
	for _, candidate := range []string{name, "/usr/sbin/" + name, "/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(t, "the program "+name)
	return ""
}

// Checkout returns the module's top folder.
func Checkout() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..")
}

// OutsideData returns the path of third-party data that is kept beside the checkout, because
// it may not be redistributed. It skips the test where that data is absent.
func OutsideData(t testing.TB, name string) string {
	t.Helper()
	path := filepath.Join(Checkout(), "..", "shared", "data", name)
	if _, err := os.Stat(path); err != nil {
		t.Skipf("third-party data is not beside this checkout: %v", err)
	}
	return path
}

// OpenDir returns a temporary folder, under parent, that any user can write to.
func OpenDir(t testing.TB, parent string) string {
	t.Helper()
	dir, err := os.MkdirTemp(parent, "spindle-test-") //nolint:usetesting // t.TempDir is private, and not under parent.
	if err == nil {
		t.Cleanup(func() { _ = os.RemoveAll(dir) })
		err = os.Chmod(dir, 0o777)
	}
	if err != nil {
		t.Fatal(err)
	}
	return dir
}

// DiskDir returns a temporary folder on a real disk, which /tmp may not be.
func DiskDir(t testing.TB) string { return OpenDir(t, "/var/tmp") }

// Await polls until a condition holds, and fails the test if that takes a minute.
func Await(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("still waiting for %s", what)
		}
	}
}

// FlipByte inverts one byte of a file in place, on the disk itself, as rot would.
func FlipByte(t testing.TB, path string, offset int64) {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		t.Fatal(err)
	}
	b := []byte{0}
	if _, err = file.ReadAt(b, offset); err == nil {
		_, err = file.WriteAt([]byte{^b[0]}, offset)
	}
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		t.Fatal(err)
	}
}

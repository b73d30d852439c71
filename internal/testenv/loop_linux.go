package testenv

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// MountLoop mounts a new ext4 of size bytes, on a loop device with 4096-byte sectors, until the
// test ends. It returns the mount point.
func MountLoop(t testing.TB, size int64, options string) string {
	t.Helper()
	Root(t)
	run := func(name string, args ...string) string {
		output, err := exec.Command(Tool(t, name), args...).CombinedOutput()
		must(t, name+": "+string(output), err)
		return strings.TrimSpace(string(output))
	}
	image, mount := filepath.Join(t.TempDir(), "disk"), t.TempDir()
	must(t, "make an image", errors.Join(os.WriteFile(image, nil, 0o600), os.Truncate(image, size)))
	device := run("losetup", "--find", "--show", "--sector-size", "4096", image)
	t.Cleanup(func() { run("losetup", "--detach", device) })
	run("mke2fs", "-q", "-t", "ext4", "-b", "4096", "-m", "0", device)
	must(t, "mount", unix.Mount(device, mount, "ext4", 0, options))
	t.Cleanup(func() { must(t, "unmount", unix.Unmount(mount, unix.MNT_DETACH)) })
	return mount
}

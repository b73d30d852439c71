// Package debian keeps Debian's kernel and boot loader unpacked in a cache, without root and
// without installing them.
//
//	lock          held by the one build that uses the cache
//	apt-*/        apt's state
//	staging/      a download in progress, renamed to unpacked/ when whole
//	unpacked/     both packages' files, and "versions", whose time is that of the last check
package debian

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/image/internal/tool"
)

// checkInterval is how long a cached kernel is used without asking for a newer one.
const checkInterval = 24 * time.Hour

var (
	dpkgDeb = tool.Tool{Name: "dpkg-deb", Package: "dpkg"}
	depmod  = tool.Tool{Name: "depmod", Package: "kmod"}

	// Tools are the programs that Open runs.
	Tools = []tool.Tool{aptGet, aptCache, dpkgDeb, depmod}
)

// Parts are paths into the cache. They stay valid until Close.
type Parts struct {
	Release string // As uname -r prints it.
	Kernel  string
	Modules string // A folder, indexed by depmod.
	Loader  string // systemd-boot.
	Stub    string // The start of a unified kernel image.

	lock *os.File
}

// Close lets the next build use the cache.
func (p *Parts) Close() error { return p.lock.Close() }

// Open waits until no other build uses the cache, and fills or refreshes it. Where the archive
// cannot be reached, the cached kernel serves.
func Open(ctx context.Context, cache string, progress func(string)) (*Parts, error) {
	lock, err := acquire(ctx, cache, progress)
	if err != nil {
		return nil, err
	}
	parts, err := current(ctx, cache, progress)
	if err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	parts.lock = lock
	return parts, nil
}

func acquire(ctx context.Context, cache string, progress func(string)) (*os.File, error) {
	if err := os.MkdirAll(cache, 0o755); err != nil {
		return nil, fmt.Errorf("make the cache (XDG_CACHE_HOME moves it): %w", err)
	}
	lock, err := os.OpenFile(filepath.Join(cache, "lock"), os.O_CREATE|os.O_RDWR, 0o644)
	if err != nil {
		return nil, fmt.Errorf("lock the cache (XDG_CACHE_HOME moves it): %w", err)
	}
	for first := true; ; first = false {
		switch err := unix.Flock(int(lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); {
		case err == nil:
			return lock, nil
		case !errors.Is(err, unix.EWOULDBLOCK):
			return nil, errors.Join(fmt.Errorf("lock %s: %w", lock.Name(), err), lock.Close())
		case first:
			progress("waiting for another build")
		}
		select {
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), lock.Close())
		case <-time.After(100 * time.Millisecond): // A blocking flock cannot be cancelled.
		}
	}
}

func current(ctx context.Context, cache string, progress func(string)) (*Parts, error) {
	root := filepath.Join(cache, "unpacked")
	stamp, err := os.Stat(filepath.Join(root, "versions"))
	cached := err == nil
	if !cached || time.Since(stamp.ModTime()) > checkInterval {
		if err := refresh(ctx, cache, root, progress); err != nil {
			if !cached || ctx.Err() != nil {
				return nil, err
			}
			progress(fmt.Sprintf("keeping the cached kernel: %v", err))
		}
	}
	parts, err := partsIn(root)
	if err != nil {
		return nil, fmt.Errorf("the cache is damaged; remove %s: %w", cache, err)
	}
	return parts, nil
}

func refresh(ctx context.Context, cache, root string, progress func(string)) error {
	progress("looking for Debian's kernel")
	source, packages, err := locate(ctx, cache)
	if err != nil {
		return err
	}
	stamp, versions := filepath.Join(root, "versions"), strings.Join(packages, "\n")+"\n"
	if have, err := os.ReadFile(stamp); err == nil && string(have) == versions {
		return os.Chtimes(stamp, time.Time{}, time.Now())
	}
	staging := filepath.Join(cache, "staging")
	if err := errors.Join(os.RemoveAll(staging), os.Mkdir(staging, 0o755)); err != nil {
		return err
	}
	progress("downloading " + strings.Join(packages, " and "))
	if err := source.download(ctx, staging, packages); err != nil {
		return err
	}
	progress("unpacking the kernel and indexing its modules")
	if err := unpack(ctx, staging); err != nil {
		return err
	}
	// The stamp is the first to go and the last to come, so that half a tree never passes for whole.
	if err := errors.Join(os.RemoveAll(stamp), os.RemoveAll(root), os.Rename(staging, root)); err != nil {
		return err
	}
	return os.WriteFile(stamp, []byte(versions), 0o644)
}

// unpack replaces the packages in root with their files, and indexes the modules.
func unpack(ctx context.Context, root string) error {
	entries, err := os.ReadDir(root)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		deb := filepath.Join(root, entry.Name())
		if _, err := dpkgDeb.Run(ctx, tool.Call{Args: []string{"--extract", deb, root}}); err != nil {
			return err
		}
		if err := os.Remove(deb); err != nil {
			return err
		}
	}
	parts, err := partsIn(root)
	if err != nil {
		return err
	}
	// Where depmod looks depends on how it was built.
	if err := os.Symlink("../../lib/modules", filepath.Join(root, "usr/lib/modules")); err != nil {
		return err
	}
	_, err = depmod.Run(ctx, tool.Call{Args: []string{"--config", os.DevNull, "--basedir", root, parts.Release}})
	return err
}

func partsIn(root string) (*Parts, error) {
	releases, err := os.ReadDir(filepath.Join(root, "lib/modules"))
	if err != nil {
		return nil, err
	}
	if len(releases) != 1 {
		return nil, fmt.Errorf("%s holds %d kernels instead of one", root, len(releases))
	}
	release := releases[0].Name()
	parts := &Parts{
		Release: release,
		Kernel:  filepath.Join(root, "boot", "vmlinuz-"+release),
		Modules: filepath.Join(root, "lib/modules", release),
		Loader:  filepath.Join(root, "usr/lib/systemd/boot/efi/systemd-bootx64.efi"),
		Stub:    filepath.Join(root, "usr/lib/systemd/boot/efi/linuxx64.efi.stub"),
	}
	for _, path := range []string{parts.Kernel, parts.Loader, parts.Stub} {
		if _, err := os.Stat(path); err != nil {
			return nil, err
		}
	}
	return parts, nil
}

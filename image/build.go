package image

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/spindle/spindle/image/internal/debian"
	"github.com/spindle/spindle/image/internal/disk"
	"github.com/spindle/spindle/image/internal/tool"
	"github.com/spindle/spindle/image/internal/uki"
)

// A build nests its parts:
//
//	program + drivers ─> initramfs + kernel + command line ─> unified kernel image ─> disk

const (
	loaderConfig = "timeout 0\neditor no\n" // With no default entry, so that a variable or a boot counter can choose.
)

// BuildOptions describe an image. Only Output is required.
type BuildOptions struct {
	// Output is the file to write. A regular file there is replaced; a device is refused.
	Output string
	// Init is a static linux/amd64 executable to run as PID 1. Empty means the running program,
	// rebuilt without cgo if it is not such an executable.
	Init string
	// Config becomes spindle.toml on the configuration partition, unchecked. Empty becomes one
	// blank line.
	Config []byte
	// Key becomes node.key on that partition, unchecked, unless it is empty.
	Key []byte
	// Cmdline is appended to the kernel's command line.
	Cmdline string
	// Progress is told of each step as it starts, on the caller's goroutine.
	Progress func(step string)
}

// Build writes a disk image that boots an amd64 machine under UEFI. The file is sparse, readable
// by its owner alone, and appears whole or not at all.
//
// Build needs no root. It downloads Debian's kernel and boot loader with apt, into the folder
// spindle in [os.UserCacheDir], which concurrent builds may share.
func Build(ctx context.Context, options BuildOptions) error {
	progress := options.Progress
	if progress == nil {
		progress = func(string) {}
	}
	cmdline, err := kernelCmdline(options.Cmdline)
	if err != nil {
		return err
	}
	config, err := configFiles(options.Config, options.Key)
	if err != nil {
		return err
	}
	output, err := resolveOutput(options.Output)
	if err != nil {
		return err
	}
	program, err := initProgram(ctx, options.Init, progress)
	if err != nil {
		return err
	}
	if err := errors.Join(tool.Require(debian.Tools...), tool.Require(disk.Mke2fs)); err != nil {
		return err
	}
	boot, err := bootFiles(ctx, program, cmdline, progress)
	if err != nil {
		return err
	}
	progress("writing " + options.Output)
	contents := disk.Contents{Boot: boot, Config: config}
	return replaceFile(output, func(file *os.File) error {
		return disk.Write(ctx, file, disk.Format{SectorSize: 512, Seed: []byte(rand.Text()), Time: time.Now()}, contents)
	})
}

// bootFiles returns what goes on the EFI partition. systemd-boot offers every image in EFI/Linux.
func bootFiles(ctx context.Context, program []byte, cmdline string, progress func(string)) ([]disk.File, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, fmt.Errorf("find a folder for the kernel (set XDG_CACHE_HOME): %w", err)
	}
	parts, err := debian.Open(ctx, filepath.Join(cache, "spindle"), progress)
	if err != nil {
		return nil, err
	}
	defer parts.Close()
	progress("packing the program with Linux " + parts.Release)
	unified, err := unifiedKernel(parts, program, cmdline)
	if err != nil {
		return nil, err
	}
	if len(unified) > disk.SlotSize {
		return nil, fmt.Errorf("kernel and program take %d MiB, and a boot slot holds %d: make the program smaller", len(unified)>>20, disk.SlotSize>>20)
	}
	loader, err := os.ReadFile(parts.Loader)
	if err != nil {
		return nil, err
	}
	return []disk.File{
		{Path: "EFI/BOOT/BOOTX64.EFI", Data: loader},
		{Path: "EFI/Linux/spindle-a.efi", Data: unified},
		{Path: "loader/loader.conf", Data: []byte(loaderConfig)},
	}, nil
}

func unifiedKernel(parts *debian.Parts, program []byte, cmdline string) ([]byte, error) {
	stub, stubErr := os.ReadFile(parts.Stub)
	kernel, kernelErr := os.ReadFile(parts.Kernel)
	initramfs, packErr := packInitramfs(program, os.DirFS(parts.Modules))
	if err := errors.Join(stubErr, kernelErr, packErr); err != nil {
		return nil, err
	}
	return uki.Assemble(stub,
		uki.Section{Name: ".osrel", Data: fmt.Appendf(nil, "ID=spindle\nPRETTY_NAME=Spindle\nVERSION_ID=%s\n", parts.Release)},
		uki.Section{Name: ".cmdline", Data: []byte(cmdline)},
		uki.Section{Name: ".initrd", Data: initramfs},
		uki.Section{Name: ".linux", Data: kernel},
	)
}

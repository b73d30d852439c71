package builder

import (
	"bytes"
	"debug/elf"
	"encoding/binary"
	"errors"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/internal/testenv"
)

func tempFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	testenv.Must(t, os.WriteFile(path, data, 0o644))
	return path
}

// executable is an ELF file with one segment.
func executable(t testing.TB, machine elf.Machine, segment elf.ProgType) []byte {
	header := elf.Header64{Type: uint16(elf.ET_EXEC), Machine: uint16(machine), Version: 1, Entry: 1, Phoff: 64, Phentsize: 56, Phnum: 1}
	copy(header.Ident[:], elf.ELFMAG+"\x02\x01\x01")
	var file bytes.Buffer
	testenv.Must(t, binary.Write(&file, binary.LittleEndian, header), binary.Write(&file, binary.LittleEndian, elf.Prog64{Type: uint32(segment)}))
	return file.Bytes()
}

func TestBuildRefusesBadOptionsBeforeAnyWork(t *testing.T) {
	dir, cache := t.TempDir(), t.TempDir()
	t.Setenv("XDG_CACHE_HOME", cache)
	out, pipe, link := filepath.Join(dir, "out.img"), filepath.Join(dir, "pipe"), filepath.Join(dir, "link")
	testenv.Must(t, unix.Mkfifo(pipe, 0o600), os.Symlink(pipe, link), os.Mkdir(filepath.Join(dir, "taken.efi"), 0o755))
	for _, c := range []struct {
		options   Options
		complaint string
	}{
		{Options{}, "no name"},
		{Options{Output: dir}, "is a folder"},
		{Options{Output: pipe}, "with dd"},
		{Options{Output: link}, "with dd"},
		{Options{Output: tempFile(t, []byte("node_key = 'a.key'"))}, "is no disk image"},
		{Options{Output: filepath.Join(dir, "next.efi")}, "next.img, and"},
		{Options{Output: filepath.Join(dir, "absent/out.img")}, "cannot write in"},
		{Options{Output: out, Cmdline: "init=/x"}, "--init"},
		{Options{Output: out, Config: make([]byte, maxConfigBytes+1)}, "the limit is"},
		{Options{Output: filepath.Join(dir, "taken.img")}, "in the way"},
		{Options{Output: out, SectorSize: 520}, "512 or 4096"},
		{Options{Output: out, Realtime: true, Kernel: dir}, "leave it out"},
		{Options{Output: out, SignKey: pipe}, "both"},
		{Options{Output: out, SignKey: pipe, SignCert: pipe}, "no PEM file"},
		{Options{Output: out, SignKey: tempFile(t, nil), SignCert: tempFile(t, nil)}, "in PEM"},
		{Options{Output: out, Init: pipe}, "no regular file"},
		{Options{Output: out, Init: tempFile(t, []byte("#!/bin/sh\n"))}, "no whole ELF"},
		{Options{Output: out, Init: tempFile(t, executable(t, elf.EM_AARCH64, elf.PT_LOAD))}, "EM_AARCH64"},
		{Options{Output: out, Init: tempFile(t, executable(t, elf.EM_X86_64, elf.PT_INTERP))}, "dynamically: build it with CGO_ENABLED=0"},
	} {
		testenv.FailsWith(t, Build(t.Context(), c.options), c.complaint)
	}
	if made, err := os.ReadDir(cache); err != nil || len(made) > 0 {
		t.Errorf("the cache holds %v, %v", made, err)
	}
}

func TestFailedWriteKeepsTheOldImage(t *testing.T) {
	path := tempFile(t, []byte("old"))
	for _, failure := range []error{errors.New("disk full"), nil} {
		err := writeOutputs(path, func(f *os.File) error {
			_, err := f.WriteString("new")
			return errors.Join(err, failure)
		}, nil)
		got, readErr := os.ReadFile(path)
		files, listErr := os.ReadDir(filepath.Dir(path))
		testenv.Must(t, readErr, listErr)
		if !errors.Is(err, failure) || (string(got) == "new") != (failure == nil) || (len(files) == 1) != (failure != nil) {
			t.Errorf("after %v: %q in %v, %v", failure, got, files, err)
		}
	}
}

func TestOrigins(t *testing.T) {
	mainFile := tempFile(t, nil)
	source, here, published := origin{filepath.Dir(mainFile), "."}, origin{target: "m/cmd"}, origin{target: "m/cmd@v1.2.3"}
	for _, c := range []struct {
		module debug.Module
		file   string
		want   []origin
	}{
		{debug.Module{Version: "(devel)"}, mainFile, []origin{source}},
		{debug.Module{Version: "v1.2.3+dirty"}, "m/cmd/main.go", []origin{here}},
		{debug.Module{Version: "v1.2.3"}, mainFile, []origin{source, published}},
		{debug.Module{Version: "v1.2.3", Sum: "h1:x"}, mainFile, []origin{published, here}},
	} {
		if got := origins(&debug.BuildInfo{Path: "m/cmd", Main: c.module}, c.file); !slices.Equal(got, c.want) {
			t.Errorf("%+v: got %v, want %v", c.module, got, c.want)
		}
	}
}

func TestRebuildIsStaticAndKeepsTags(t *testing.T) {
	testenv.Slow(t)
	dir := t.TempDir()
	t.Setenv("GOFLAGS", "-buildmode=pie")
	testenv.Must(t,
		os.WriteFile(filepath.Join(dir, "go.mod"), []byte("module example.test/node\n"), 0o644),
		os.WriteFile(filepath.Join(dir, "main.go"), []byte("//go:build site\n\npackage main\n\nimport _ \"os/user\"\n\nfunc main() {}\n"), 0o644))
	program, err := origin{dir, "."}.build(t.Context(), "site")
	testenv.Must(t, err)
	testenv.Must(t, checkStatic(program))
}

func TestSourceDate(t *testing.T) {
	for epoch, want := range map[string]int64{"": 1577836800, "0": 315532800, "1700000001": 1700000001, "-1": 0, "today": 0, "2200000000": 0} {
		t.Setenv("SOURCE_DATE_EPOCH", epoch)
		if got, err := sourceDate(); (err != nil) != (want == 0) || (err == nil && got.Unix() != want) {
			t.Errorf("%q: got %v, %v", epoch, got, err)
		}
	}
}

func TestMissingToolsAreNamedTogether(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	err := Build(t.Context(), Options{Output: filepath.Join(t.TempDir(), "a.img"), Init: tinyInit(t)})
	testenv.FailsWith(t, err, "apt-get is missing")
	testenv.FailsWith(t, err, "apt-cache is missing")
	testenv.FailsWith(t, err, "--packages")
}

func tinyInit(t *testing.T) string { return tempFile(t, executable(t, elf.EM_X86_64, elf.PT_LOAD)) }

//go:build linux

package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"syscall"
	"time"
)

// group is the processes of one system, and their folder.
type group struct {
	ctx     context.Context // It ends when any of them does.
	cancel  context.CancelCauseFunc
	dir     string
	started []chan struct{} // Each is closed when its process has ended.
}

func newGroup(ctx context.Context, parent string) (*group, error) {
	parent, err := filepath.Abs(parent)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp(parent, "peer-")
	if err != nil {
		return nil, fmt.Errorf("%w: give --dir a folder that you may write to", err)
	}
	ctx, cancel := context.WithCancelCause(ctx)
	return &group{ctx: ctx, cancel: cancel, dir: dir}, nil
}

func (g *group) logPath() string { return filepath.Join(g.dir, "log") }

// start runs a program in the folder. It dies with this process.
func (g *group) start(program string, args ...string) error {
	log, err := os.OpenFile(g.logPath(), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.CommandContext(g.ctx, program, args...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = g.dir, log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if err := cmd.Start(); err != nil {
		return err
	}
	ended := make(chan struct{})
	g.started = append(g.started, ended)
	go func() {
		defer close(ended)
		_ = cmd.Wait() // The state says it all.
		g.cancel(fmt.Errorf("%s has ended: %v", filepath.Base(program), cmd.ProcessState))
	}()
	return nil
}

// await tries something until it works.
func (g *group) await(what string, try func() error) error {
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		switch err := try(); {
		case err == nil:
			return nil
		case g.ctx.Err() != nil:
			return context.Cause(g.ctx)
		case time.Now().After(deadline):
			return fmt.Errorf("wait for %s: %w", what, err)
		}
	}
}

// lastWords returns the end of the processes' output, to go after an error.
func (g *group) lastWords() string {
	log, _ := os.ReadFile(g.logPath())
	if len(log) == 0 {
		return ""
	}
	return "\nIts log ends:\n" + string(log[max(len(log)-1000, 0):])
}

func (g *group) stop() error {
	g.cancel(nil)
	for _, ended := range g.started {
		<-ended
	}
	return os.RemoveAll(g.dir)
}

// freeAddresses returns different addresses on loopback, on which nothing listened a moment ago.
func freeAddresses(n int) (addresses []string, _ error) {
	for range n {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer l.Close()
		addresses = append(addresses, l.Addr().String())
	}
	return addresses, nil
}

// program is a server that scripts/install-peers installs.
type program string

// path prefers one on the PATH, so that any other build can be measured.
func (p program) path() (string, error) {
	path, err := exec.LookPath(string(p))
	if err == nil {
		return path, nil
	}
	cache, err := os.UserCacheDir()
	if err == nil {
		path, err = exec.LookPath(filepath.Join(cache, "spindle", "peers", "bin", string(p)))
	}
	if err != nil {
		return "", fmt.Errorf("%s is missing: run scripts/install-peers", p)
	}
	return path, nil
}

func (p program) version() (string, error) {
	path, err := p.path()
	if err != nil {
		return "", err
	}
	out, err := exec.Command(path, "--version").CombinedOutput()
	version := regexp.MustCompile(`\d+\.\d+\.\d+`).Find(out)
	if err != nil || version == nil {
		return "", errors.Join(fmt.Errorf("%s does not tell its version: %q", path, out), err)
	}
	return string(version), nil
}

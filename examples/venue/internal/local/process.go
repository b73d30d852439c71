package local

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
)

// patience is how long a process gets to start or to stop, and a shard to settle.
const patience = 2 * time.Minute

// Process is a child that dies with its parent. Its methods are safe for many goroutines.
type Process struct {
	Name string

	command []string
	logPath string
	ready   string              // What it prints once it serves.
	user    *syscall.Credential // Nil for our own.
	// quit asks it to stop, and orphaned is what it gets if we die.
	quit, orphaned syscall.Signal
	afterKill      func(pid int) // May be nil.

	mu   sync.Mutex
	last *run
}

// run is one life of a process.
type run struct {
	cmd    *exec.Cmd
	exited chan struct{}
	err    error // Set before exited is closed.
}

// Start runs it, at first or after its end, on the same ports. It returns once the process serves.
func (p *Process) Start(ctx context.Context) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("waited %v", patience))
	defer cancel()
	ready := make(chan struct{})
	r, err := p.launch(ready)
	if err != nil {
		return fmt.Errorf("start %s: %w", p.Name, err)
	}
	select {
	case <-ready:
		return nil
	case <-r.exited:
		return p.failure("did not start", r.err)
	case <-ctx.Done():
		p.Kill()
		return p.failure("did not start", context.Cause(ctx))
	}
}

func (p *Process) launch(ready chan struct{}) (*run, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.last.alive() {
		return nil, errors.New("it is running already")
	}
	log, err := os.OpenFile(p.logPath, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	r := &run{cmd: exec.Command(p.command[0], p.command[1:]...), exited: make(chan struct{})}
	// Through a pipe, so that Wait also waits for the children's children, which inherit it.
	output := &lookout{log: log, wanted: []byte(p.ready), seen: ready}
	r.cmd.Stdout, r.cmd.Stderr, r.cmd.Dir = output, output, "/"
	// In a group of its own, so that Ctrl-C reaches only us, and we stop things in order.
	r.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: p.orphaned, Setpgid: true, Credential: p.user}
	started := make(chan error)
	go func() {
		defer close(r.exited)
		defer log.Close()
		runtime.LockOSThread() // The child dies with the thread that started it.
		r.err = r.cmd.Start()
		if started <- r.err; r.err == nil {
			r.err = r.cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return nil, err
	}
	p.last = r
	return r, nil
}

// lookout copies output to a log, and tells when some text has passed.
type lookout struct {
	log          *os.File
	wanted, tail []byte
	seen         chan struct{} // Nil once it is closed.
}

func (l *lookout) Write(output []byte) (int, error) {
	_, _ = l.log.Write(output) // A full disk must not break the child's pipe.
	if l.seen != nil {
		if l.tail = append(l.tail, output...); bytes.Contains(l.tail, l.wanted) {
			close(l.seen)
			l.seen = nil
		}
		l.tail = l.tail[max(0, len(l.tail)-len(l.wanted)):]
	}
	return len(output), nil
}

func (p *Process) current() *run {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.last
}

func (r *run) alive() bool {
	if r == nil {
		return false
	}
	select {
	case <-r.exited:
		return false
	default:
		return true
	}
}

// Running reports whether it has been started, and has not ended.
func (p *Process) Running() bool { return p.current().alive() }

// Pid returns the id of its latest run, or 0.
func (p *Process) Pid() int {
	if r := p.current(); r != nil {
		return r.cmd.Process.Pid
	}
	return 0
}

// Signal sends one, such as SIGSTOP or SIGCONT, if it is running.
func (p *Process) Signal(signal syscall.Signal) {
	if r := p.current(); r != nil {
		_ = r.cmd.Process.Signal(signal) // It may have ended.
	}
}

// Kill sends SIGKILL, if it is running, and waits for its end.
func (p *Process) Kill() {
	if r := p.current(); r.alive() {
		p.Signal(syscall.SIGKILL)
		if <-r.exited; p.afterKill != nil {
			p.afterKill(r.cmd.Process.Pid)
		}
	}
}

// Stop asks it to end, if it is running, and returns an error unless it does so cleanly.
func (p *Process) Stop() error {
	r := p.current()
	if !r.alive() {
		return nil
	}
	p.Signal(p.quit)
	p.Signal(syscall.SIGCONT)
	select {
	case <-r.exited:
	case <-time.After(patience):
		p.Kill()
	}
	if r.err != nil {
		return p.failure("did not stop cleanly", r.err)
	}
	return nil
}

// Log returns what it has printed in all its runs.
func (p *Process) Log() string {
	text, _ := os.ReadFile(p.logPath) // There is none before the first run.
	return string(text)
}

func (p *Process) failure(what string, cause error) error {
	if cause == nil {
		cause = errors.New("exit status 0")
	}
	lines := strings.Split(strings.TrimSpace(p.Log()), "\n")
	return fmt.Errorf("%s %s (%w). The end of %s:\n%s", p.Name, what, cause, p.logPath, strings.Join(lines[max(0, len(lines)-10):], "\n"))
}

// execute runs a command to its end, as a user unless that is nil.
func execute(ctx context.Context, user *syscall.Credential, program string, args ...string) error {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true, Credential: user}
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s %.200s: %w: %s", program, strings.Join(args, " "), errors.Join(context.Cause(ctx), err), bytes.TrimSpace(output))
	}
	return nil
}

// together does the steps at once, and returns when all have ended.
func together(steps ...func() error) error {
	errs := make([]error, len(steps))
	var running sync.WaitGroup
	for i, step := range steps {
		running.Go(func() { errs[i] = step() })
	}
	running.Wait()
	return errors.Join(errs...)
}

package host

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"runtime/debug"
	"time"

	"github.com/spindle/spindle/appliance/service"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/appliance/node"
	"github.com/spindle/spindle/internal/format"
	"github.com/spindle/spindle/internal/image"
	"github.com/spindle/spindle/internal/image/diary"
	"github.com/spindle/spindle/internal/image/settings"
	"github.com/spindle/spindle/internal/image/slots"
)

// earlyTrialLimit is how long a build on trial may take to find its disk, or to restart its kernel.
const earlyTrialLimit = 5 * time.Minute

// booting is a machine on its way to having a host.
type booting struct {
	*host
	system *image.System
	dog    *image.Watchdog
	newer  error // Not nil if the settings in force have a format that this build cannot read.
}

// Boot is the whole life of the image's PID 1, and never returns. When ctx ends, or at the power
// button, it stops the node and switches the machine off. After a fault it stays up, with the fault
// on the console and the admin port open.
func Boot(ctx context.Context, newService func() service.Service, bench Bench) {
	b := booting{host: &host{
		pace:       pace{look: 500 * time.Millisecond, settle: 10 * time.Second, calm: 5 * time.Minute, stop: time.Minute},
		newService: newService, bench: bench, diary: new(diary.Diary), keyFile: "/node.key",
	}}
	b.log = slog.New(slog.NewTextHandler(io.MultiWriter(b.diary, os.Stderr), nil))
	stuck := time.AfterFunc(earlyTrialLimit, func() { b.leaveTrial(errors.New("it is stuck early in its boot")) })
	err := b.boot()
	if stuck.Stop(); err == nil {
		err = b.run(ctx)
	}
	b.leaveTrial(err)
	if b.dog != nil {
		_ = b.dog.Close() // At worst it resets a machine that can do nothing else.
	}
	image.Halt(b.log, err)
}

func (b *booting) leaveTrial(cause error) {
	if image.OnTrial() {
		b.log.Error("going back to the build before this one", "cause", cause)
		b.log.Error("cannot go back", "error", image.Reboot(b.log))
	}
}

func (b *booting) boot() (err error) {
	if b.system, err = image.Boot(b.log, b.beforeRestart); err != nil {
		return err
	}
	b.openDiary()
	b.openWatchdog(b.system, kernelHangLimit)
	m, err := image.RunningBuild()
	if b.manifest = (adminapi.ManifestSummary{ID: m.ID, Program: m.Program.Version, Kernel: m.Kernel.Version}); err != nil {
		b.log.Warn("could not read this build's manifest", "error", err)
	}
	if b.system.Slot == "" {
		return nil
	}
	if b.slots, err = slots.Open(b.system.WithBootPartition, b.system.Slot); err != nil {
		b.leaveTrial(err)
		b.log.Warn("this machine cannot be upgraded", "cause", err)
		b.slots = nil
	}
	return nil
}

// beforeRestart puts the configuration in force, since the kernel's command line follows from it.
func (b *booting) beforeRestart(system *image.System) (cmdline string) {
	key, err := os.ReadFile(system.KeyFile)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		b.log.Warn("could not read the node's key", "error", err)
	}
	if b.settings, err = settings.Open(system.WithConfigPartition, settings.Settings{Config: system.Config, Key: key}, system.Restarted); err != nil {
		if format.IsNewer(err) {
			b.newer = err
			b.leaveTrial(err)
		}
		b.log.Warn("could not note the state of the configuration", "error", err)
	}
	now, _ := b.settings.InForce()
	if system.Config = now.Config; len(now.Key) > 0 && writeKey(b.keyFile, now.Key) == nil {
		system.KeyFile = b.keyFile
	}
	if b.onTrial() || image.OnTrial() {
		b.openWatchdog(system, earlyTrialLimit)
	}
	return wantedCmdline(system)
}

func (b *booting) openWatchdog(system *image.System, timeout time.Duration) {
	var err error
	if b.dog == nil {
		b.dog, err = system.OpenWatchdog()
	}
	if err == nil {
		b.watchdog, err = b.dog, b.dog.SetTimeout(timeout)
	}
	if err != nil {
		b.log.Warn("could not set the watchdog", "error", err)
	}
}

// openDiary keeps it in memory if the data partition is not mounted, since its folder then is.
func (b *booting) openDiary() {
	kernelPanic, takeErr := b.system.TakeKernelPanic()
	var err error
	b.crashes, err = b.diary.Open(b.system.LogDir, kernelPanic)
	if file := b.diary.CrashFile(); file != nil {
		err = errors.Join(err, debug.SetCrashOutput(file, debug.CrashOptions{}))
	}
	if err := errors.Join(takeErr, err); err != nil {
		b.log.Warn("a crash may go unrecorded", "error", err)
	}
}

// run returns only if the machine cannot be stopped.
func (b *booting) run(ctx context.Context) error {
	ctx, powerOff := context.WithCancel(ctx)
	defer powerOff()
	if err := b.system.OnPowerButton(func() {
		b.log.Info("the power button was pressed")
		powerOff()
	}); err != nil {
		b.log.Warn("the power button does nothing", "cause", err)
	}
	b.prepare, b.show, b.kernelLog, b.serving = b.readySystem, image.Show, b.system.KernelLog, node.CollectRarely
	reboot := b.live(ctx)

	// The watchdog still runs, in case the disk hangs.
	_ = debug.SetCrashOutput(nil, debug.CrashOptions{}) // That only closes its file.
	b.diary.Close()
	if b.dog != nil {
		_ = b.dog.Close() // Firmware may take longer than its timeout. If this fails, the machine is merely reset again.
	}
	if reboot {
		return image.Reboot(b.log)
	}
	return b.system.PowerOff()
}

// readySystem opens no port for a configuration that it cannot read, since that says who may use one.
func (b *booting) readySystem(ctx context.Context) (config.Config, error) {
	if b.newer != nil { // Older settings may admit someone whom the newer ones do not.
		return config.Config{}, fmt.Errorf("%w\n%w", b.newer, errNoAdmin)
	}
	c, err := config.ParseImage(b.system.Config)
	if err != nil {
		return c, fmt.Errorf("spindle.toml on the configuration partition: %w\n%w", err, errNoAdmin)
	}
	c.Log = b.log
	b.tuned = &tunedSystem{system: b.system, log: b.log}
	return b.tuned.prepare(ctx, c)
}

package image

import (
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sys/unix"
)

// PowerOff flushes and unmounts the partitions, and switches the machine off. Close the files in
// DataDir first, or the next mount has to replay ext4's journal. It returns only on failure.
func (s *System) PowerOff() error {
	if !IsInit() {
		return errNotInit
	}
	s.stopTasks()
	unix.Sync()
	for _, target := range []string{dataMount, configMount} {
		if err := unix.Unmount(target, 0); err != nil {
			s.log.Warn("powering off with a partition flushed but still mounted", "mount", target, "error", err)
		}
	}
	s.log.Info("powering off")
	_ = unix.IoctlSetInt(unix.Stderr, unix.TCSBRK, 1) // tcdrain, for the last lines; harmless without a terminal.
	if err := unix.Reboot(unix.LINUX_REBOOT_CMD_POWER_OFF); err != nil {
		return fmt.Errorf("power off: %w", err)
	}
	return nil
}

// Halt reports a fault and never returns: if PID 1 exited, the machine would restart into the
// same fault. Other goroutines keep running. The report is repeated each minute, for whoever
// attaches to the console later.
func Halt(log *slog.Logger, err error) {
	if IsInit() {
		// Go's runtime exits on these.
		signal.Ignore(unix.SIGHUP, unix.SIGINT, unix.SIGQUIT, unix.SIGTERM, unix.SIGABRT, unix.SIGPIPE)
		showOnScreen(err)
		go unix.Sync() // A failed disk must not hold up the report.
	}
	for {
		log.Error("halted: correct the fault, then reset the machine", "fault", err)
		time.Sleep(time.Minute)
	}
}

// showOnScreen writes to the display, which init's output, on the serial port, does not reach.
func showOnScreen(fault error) {
	screen, err := os.OpenFile("/dev/tty0", os.O_WRONLY|unix.O_NOCTTY, 0)
	if err != nil {
		return
	}
	defer screen.Close()
	fmt.Fprintf(screen, "\nSpindle has halted: %v\n", fault)
}

package image

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"github.com/u-root/u-root/pkg/kmodule"
	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/internal/image/drivers"
	"github.com/spindle/spindle/internal/image/network"
	"github.com/spindle/spindle/internal/image/partition"
)

const (
	configMount = "/config"
	dataMount   = "/data"
	efivarsDir  = "/sys/firmware/efi/efivars"

	// loaderVendor ends the names of the variables in which systemd-boot notes what it started.
	loaderVendor = "-4a67b082-0a4c-41cf-b6c7-440b29bb8c4f"

	diskTimeout = time.Minute
	nicTimeout  = 20 * time.Second
	inert       = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

var errNotInit = errors.New("this process is not the init of a Spindle image: build one with `spindle image build`, and boot it")

// System is a booted machine. Only [Boot] makes one.
type System struct {
	// Config is the content of spindle.toml on the configuration partition.
	Config []byte
	// KeyFile is the path of node.key on that partition, which may be absent.
	KeyFile string
	// DataDir is a folder on the data partition, empty at the first boot. See [System.OpenData].
	DataDir string
	// LogDir is the folder beside it, for the machine's own log.
	LogDir string
	// BootDevice is the device file of the EFI partition, which Boot leaves unmounted.
	BootDevice string
	// ConfigDevice is the device file of the configuration partition, which is mounted read-only.
	ConfigDevice string
	// Slot is the name in EFI/Linux of the file that booted, as the boot loader left it: with its
	// count of tries, if it has one. It is empty after a network boot.
	Slot string
	// Restarted means that the kernel was started a second time, by kexec.
	Restarted bool
	// Untuned says why the kernel lacks the command line that was wanted. It is usually nil.
	Untuned error
	// Notices say what else an operator should know of this boot.
	Notices []string

	log          *slog.Logger
	loading      sync.Mutex // Guards drivers.
	drivers      *drivers.Loader
	origin       provenance
	nicsDue      time.Time    // After this, a NIC that has not appeared is missing.
	dataFault    error        // Why the data partition is not mounted.
	leasedClocks []netip.Addr // NTP servers from DHCP.
	devices      partition.Devices
	running      context.Context // Ends at PowerOff.
	stopTasks    context.CancelFunc
}

// IsInit reports whether the kernel started this process as the image's /init. It is false for
// PID 1 of a container. Ask before parsing arguments: the kernel hands init the words on its
// command line that it does not know.
func IsInit() bool { return isInit() }

// isInit is decided once, because Boot mounts /proc.
var isInit = sync.OnceValue(func() bool { return os.Getpid() == 1 && isFreshInitramfs("/") })

// isFreshInitramfs tells the image's root from a container's, even one made of the same files: it
// lives in memory, and nobody has mounted /proc in it.
func isFreshInitramfs(root string) bool {
	var volume unix.Statfs_t
	if unix.Statfs(root, &volume) != nil || (volume.Type != unix.TMPFS_MAGIC && volume.Type != unix.RAMFS_MAGIC) {
		return false
	}
	_, catalogErr := os.Stat(filepath.Join(root, CatalogPath))
	_, procErr := os.Stat(filepath.Join(root, "proc"))
	return catalogErr == nil && errors.Is(procErr, os.ErrNotExist)
}

// Boot readies the machine, all but its network. Call it once. It does nothing and fails unless
// [IsInit]; otherwise pass its error to [Halt].
//
// Once it has read the configuration, it asks wanted for the kernel's command line. Unless that is
// empty, it restarts the kernel with it, and the program begins again. A data partition that cannot
// be mounted is no error here, so that the network can come up: [System.OpenData] reports it.
func Boot(log *slog.Logger, wanted func(*System) (cmdline string)) (*System, error) {
	if !IsInit() {
		return nil, errNotInit
	}
	const fatal, optional = true, false
	s := &System{
		log: log, KeyFile: filepath.Join(configMount, KeyName),
		DataDir: filepath.Join(dataMount, nodeFolder), LogDir: filepath.Join(dataMount, logFolder),
	}
	for _, step := range []struct {
		name  string
		run   func() error
		fatal bool
	}{
		{"mount the kernel's file systems", mountKernelFileSystems, fatal},
		{"load file system drivers", s.loadFileSystems, fatal},
		{"load device drivers", s.probeDevices, optional},
		{"bring up loopback", network.Loopback, fatal},
		{"ask the firmware which disk booted", mountVariables, optional},
		{"find the disk", s.findDisk, fatal},
		{"read the configuration partition", s.readConfig, fatal},
		{"restart the kernel", func() error { s.restart(wanted(s)); return nil }, optional},
		{"grow the data partition", s.growPartition, optional},
		{"mount the data partition", s.mountData, optional},
	} {
		if err := step.run(); err != nil && step.fatal {
			return nil, fmt.Errorf("%s: %w", step.name, err)
		} else if err != nil {
			s.notice(fmt.Sprintf("could not %s: %v", step.name, err))
		}
	}
	s.running, s.stopTasks = context.WithCancel(context.Background())
	log.Info("booted", "config", s.devices.Config, "data", s.devices.Data, "slot", s.Slot)
	return s, nil
}

func (s *System) notice(text string) {
	s.log.Warn(text)
	s.Notices = append(s.Notices, text)
}

func mountKernelFileSystems() error {
	err := errors.Join(
		mount("proc", "/proc", "proc", inert),
		mount("sysfs", "/sys", "sysfs", inert),
		mount("devtmpfs", "/dev", "devtmpfs", unix.MS_NOSUID),
	)
	_ = mount("debugfs", "/sys/kernel/debug", "debugfs", inert) // Without it, the preemption mode cannot be read back.
	return err
}

func (s *System) loadFileSystems() error {
	text, err := os.ReadFile(CatalogPath)
	if err != nil {
		return err
	}
	var catalog drivers.Catalog
	if err := json.Unmarshal(text, &catalog); err != nil {
		return fmt.Errorf("%s: %w", CatalogPath, err)
	}
	s.drivers = drivers.NewLoader(catalog, insertModule)
	return s.drivers.Load(FileSystemModules...)
}

func insertModule(name string) error {
	file, err := os.Open(ModulePath(name))
	if err != nil {
		return err
	}
	defer file.Close()
	return kmodule.FileInit(file, "", 0)
}

// LoadModule loads a kernel module of the image, and those it needs, unless it is loaded already.
func (s *System) LoadModule(name string) error {
	if !IsInit() {
		return errNotInit
	}
	s.loading.Lock()
	defer s.loading.Unlock()
	return s.drivers.Load(name)
}

func (s *System) probeDevices() error {
	s.loading.Lock()
	defer s.loading.Unlock()
	err := s.drivers.Probe(os.DirFS("/sys"))
	s.nicsDue = time.Now().Add(nicTimeout)
	return err
}

func mountVariables() error { return mount("efivarfs", efivarsDir, "efivarfs", inert|unix.MS_RDONLY) }

// loaderVariable is empty if systemd-boot did not set it.
func loaderVariable(name string) string {
	variable, _ := os.ReadFile(filepath.Join(efivarsDir, name+loaderVendor))
	// Four bytes of attributes come first, then ASCII text in UTF-16.
	return strings.ReplaceAll(string(variable[min(4, len(variable)):]), "\x00", "")
}

func (s *System) findDisk() error {
	cmdline, err := os.ReadFile("/proc/cmdline")
	if err != nil {
		return err
	}
	s.origin = provenanceOf(string(cmdline), loaderVariable)
	err = s.awaitDisk(context.Background(), func() (err error) {
		s.devices, err = partition.Find("/", s.origin.disk)
		return err
	})
	if errors.Is(err, partition.ErrNotFound) {
		return fmt.Errorf("%w: the node needs one with the partitions spindle-config and spindle-data, so flash the image to it", err)
	}
	s.BootDevice, s.ConfigDevice, s.Slot, s.Restarted = s.devices.Boot, s.devices.Config, s.origin.slot, s.origin.restarted
	return err
}

func (s *System) restart(cmdline string) {
	swapNote := func(set bool) (bool, error) { return partition.SwapNote(s.devices.Disk, set) }
	if s.Untuned = s.origin.restartOnce(cmdline, swapNote, s.kexec); s.Untuned != nil {
		s.log.Warn("the kernel goes on without its tuned command line", "cause", s.Untuned)
	}
}

func (s *System) readConfig() (err error) {
	if err := mount(s.devices.Config, configMount, "vfat", inert|unix.MS_RDONLY); err != nil {
		return fmt.Errorf("%w: repair it with fsck.vfat on another machine", err)
	}
	if s.Config, err = os.ReadFile(filepath.Join(configMount, ConfigName)); err != nil {
		return fmt.Errorf("%w: put the node's %s on the partition labelled SPINDLECONF", err, ConfigName)
	}
	return nil
}

func mount(source, target, fileSystem string, flags uintptr) error {
	if err := os.MkdirAll(target, 0o755); err != nil {
		return err
	}
	if err := unix.Mount(source, target, fileSystem, flags, ""); err != nil {
		return fmt.Errorf("mount %s on %s: %w", source, target, err)
	}
	return nil
}

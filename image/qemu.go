package image

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime"
	"strings"
	"time"

	"github.com/spindle/spindle/image/internal/relay"
	"github.com/spindle/spindle/image/internal/tool"
)

// kvmTrialTime is how long the firmware gets to show life under KVM, where it needs about a second.
const kvmTrialTime = 4 * time.Second

var qemuTool = tool.Tool{Name: "qemu-system-x86_64", Package: "qemu-system-x86"}

// firmware is OVMF: its code, and a template for its variables.
type firmware struct{ code, variables string }

// firmwares are where distributions keep OVMF.
var firmwares = []firmware{
	{"/usr/share/OVMF/OVMF_CODE_4M.fd", "/usr/share/OVMF/OVMF_VARS_4M.fd"},
	{"/usr/share/OVMF/OVMF_CODE.fd", "/usr/share/OVMF/OVMF_VARS.fd"},
	{"/usr/share/edk2/ovmf/OVMF_CODE.fd", "/usr/share/edk2/ovmf/OVMF_VARS.fd"},
	{"/usr/share/edk2/x64/OVMF_CODE.4m.fd", "/usr/share/edk2/x64/OVMF_VARS.4m.fd"},
}

// qemu is the host's emulator and firmware.
type qemu struct {
	path     string
	firmware firmware
}

func findQEMU() (qemu, error) {
	path, err := qemuTool.Path()
	for _, candidate := range firmwares {
		if _, statErr := os.Stat(candidate.code); statErr == nil {
			return qemu{path, candidate}, err
		}
	}
	return qemu{}, errors.Join(err, errors.New("the UEFI firmware for QEMU is missing: install the package ovmf"))
}

// kvmWorks starts the firmware under KVM, with no disk or network, and waits for its first output.
// In a nested virtual machine /dev/kvm may open and yet run nothing.
func (q qemu) kvmWorks(ctx context.Context) bool {
	if runtime.GOARCH != "amd64" || !hasVirtualization() {
		return false
	}
	ctx, stop := context.WithTimeout(ctx, kvmTrialTime)
	defer stop()
	console := &firstOutput{then: stop}
	cmd := q.command(ctx, q.machineArgs(true, 2, minMemoryMiB))
	cmd.Stdout = console
	_ = runTied(cmd) // It is always stopped from here, or has failed.
	return console.seen
}

func hasVirtualization() bool {
	info, err := os.ReadFile("/proc/cpuinfo")
	return err == nil && (strings.Contains(string(info), " vmx") || strings.Contains(string(info), " svm"))
}

// firstOutput notices that something was written.
type firstOutput struct {
	seen bool
	then func()
}

func (f *firstOutput) Write(p []byte) (int, error) {
	f.seen = true
	f.then()
	return len(p), nil
}

func (q qemu) machineArgs(kvm bool, cpus, memoryMiB int) []string {
	accelerator, model := "tcg,thread=multi", "Icelake-Server,check=off"
	if kvm {
		accelerator, model = "kvm", "host"
	}
	return []string{
		"-nodefaults", "-no-user-config", "-no-reboot", "-display", "none", "-serial", "stdio",
		"-machine", "q35", "-accel", accelerator, "-cpu", model,
		"-smp", fmt.Sprintf("%d,sockets=1,cores=%[1]d,threads=1", cpus), "-m", fmt.Sprint(memoryMiB),
		"-drive", "if=pflash,format=raw,readonly=on,file=" + q.firmware.code,
		"-drive", "if=pflash,format=raw,snapshot=on,file=" + q.firmware.variables,
	}
}

func diskArgs(image string) []string {
	return []string{
		"-drive", "if=none,id=disk,format=raw,file=" + strings.ReplaceAll(image, ",", ",,"),
		"-device", "nvme,drive=disk,serial=spindle,bootindex=0",
	}
}

// networkArgs joins the NIC, the user network and the UDP relay on a hub. The NIC has one queue,
// so one AF_XDP socket sees all traffic. A hub offers it no offloads, which would bar native XDP.
func networkArgs(forwards []Forward) []string {
	user := "user,id=user,restrict=on,ipv6=off"
	for _, f := range forwards {
		if f.Protocol == "tcp" {
			user += fmt.Sprintf(",hostfwd=tcp:%v-%s:%d", f.Host, relay.GuestIP, f.GuestPort)
		}
	}
	return []string{
		"-netdev", user,
		"-netdev", fmt.Sprintf("socket,id=relay,fd=%d", hubFD),
		"-netdev", "hubport,id=hub-user,hubid=0,netdev=user",
		"-netdev", "hubport,id=hub-relay,hubid=0,netdev=relay",
		"-netdev", "hubport,id=hub-nic,hubid=0",
		"-device", "virtio-net-pci,netdev=hub-nic,disable-legacy=on,romfile=,rx_queue_size=1024,mac=" + relay.GuestMAC,
	}
}

// Package steer is the XDP program that sends a node's datagrams to its AF_XDP sockets, and
// everything else to the kernel.
package steer

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/spindle/spindle/netpath/internal/frame"
	"github.com/spindle/spindle/netpath/internal/linger"
)

// maxQueues sizes the map of sockets, which exists before the queues can be counted.
const maxQueues = 1024

// From the kernel's enum xdp_action and struct xdp_md.
const (
	xdpPass = 2

	dataAt, dataEndAt, queueAt = 0, 4, 16
)

// Rule says which datagrams are the node's.
type Rule struct {
	IP    [4]byte
	Ports []uint16
	// MaxPayload leaves longer datagrams to the kernel. Some are a local sender's batch, which
	// reaches generic mode in one piece and which the kernel splits.
	MaxPayload int
}

// Program is a loaded steering program.
type Program struct {
	sockets *ebpf.Map
	program *ebpf.Program
	link    link.Link
}

// Load builds the program for a rule.
func Load(rule Rule) (*Program, error) {
	sockets, err := ebpf.NewMap(&ebpf.MapSpec{Name: "spindle_sockets", Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: maxQueues})
	if err != nil {
		return nil, fmt.Errorf("create the socket map: %w", bare(err))
	}
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Name: "spindle_steer", Type: ebpf.XDP, AttachType: ebpf.AttachXDP, License: "Apache-2.0",
		Instructions: assemble(rule, sockets.FD()),
	})
	if err != nil {
		_ = sockets.Close()
		return nil, fmt.Errorf("load the XDP program: %w", bare(err))
	}
	return &Program{sockets: sockets, program: program}, nil
}

// bare drops the library's advice to raise MEMLOCK, which has not limited BPF since Linux 5.11.
func bare(err error) error {
	if errors.Is(err, unix.EPERM) {
		return unix.EPERM
	}
	return err
}

func assemble(rule Rule, sockets int) asm.Instructions {
	const context, data, end, field = asm.R1, asm.R2, asm.R3, asm.R4
	load := func(at int16, size asm.Size) asm.Instruction { return asm.LoadMem(field, data, at, size) }
	passUnless := func(value int32) asm.Instruction { return asm.JNE.Imm32(field, value, "pass") }
	program := asm.Instructions{
		asm.LoadMem(data, context, dataAt, asm.Word),
		asm.LoadMem(end, context, dataEndAt, asm.Word),
		asm.Mov.Reg(field, data),
		asm.Add.Imm(field, frame.HeaderBytes),
		asm.JGT.Reg(field, end, "pass"),
		load(frame.EtherTypeAt, asm.Half), passUnless(onWire(frame.EtherTypeIPv4)),
		load(frame.VersionAt, asm.Byte), passUnless(frame.PlainIPv4),
		load(frame.ProtocolAt, asm.Byte), passUnless(frame.ProtocolUDP),
		load(frame.FragmentAt, asm.Half), asm.And.Imm(field, onWire(frame.FragmentMask)), passUnless(0),
		load(frame.ToIPAt, asm.Word), passUnless(int32(binary.LittleEndian.Uint32(rule.IP[:]))),
		load(frame.UDPLengthAt, asm.Half), asm.HostTo(asm.BE, field, asm.Half),
		asm.JGT.Imm(field, int32(frame.UDPHeaderBytes+rule.MaxPayload), "pass"),
		load(frame.ToPortAt, asm.Half),
	}
	for _, port := range rule.Ports {
		program = append(program, asm.JEq.Imm32(field, onWire(port), "redirect"))
	}
	return append(program,
		asm.Mov.Imm(asm.R0, xdpPass).WithSymbol("pass"),
		asm.Return(),
		asm.LoadMem(asm.R2, context, queueAt, asm.Word).WithSymbol("redirect"),
		asm.LoadMapPtr(asm.R1, sockets),
		asm.Mov.Imm(asm.R3, xdpPass), // The verdict for a queue that has no socket.
		asm.FnRedirectMap.Call(),
		asm.Return(),
	)
}

// onWire returns what a little-endian processor loads from a big-endian field.
func onWire(value uint16) int32 { return int32(bits.ReverseBytes16(value)) }

// AttachNative runs the program in an interface's driver. The attachment belongs to a file
// descriptor, so it ends with the process however that ends.
func (p *Program) AttachNative(index int) error { return p.attach(index, link.XDPDriverMode) }

// AttachGeneric is AttachNative for any driver, and slower: the kernel builds its own buffer first.
func (p *Program) AttachGeneric(index int) error { return p.attach(index, link.XDPGenericMode) }

func (p *Program) attach(index int, mode link.XDPAttachFlags) error {
	return linger.Retry(unix.EBUSY, func() error {
		attached, err := link.AttachXDP(link.XDPOptions{Program: p.program, Interface: index, Flags: mode})
		if err != nil {
			if errno, ok := errors.AsType[unix.Errno](err); ok {
				return errno
			}
			return err
		}
		p.link = attached
		return nil
	})
}

// Serve sends a queue's datagrams to a bound AF_XDP socket. Until then they go to the kernel.
func (p *Program) Serve(queue, socket int) error {
	return p.sockets.Put(uint32(queue), uint32(socket))
}

// Close detaches and unloads the program.
func (p *Program) Close() error {
	var err error
	if p.link != nil {
		err = p.link.Close()
	}
	return errors.Join(err, p.program.Close(), p.sockets.Close())
}

package affinity

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// ParseCPUSet parses the kernel's list form: numbers and ranges between commas, such as "0-3,8".
// A range may have a stride, so "0-7:2/4" takes the first two of every four. Leading isolcpus flags,
// as in "managed_irq,domain,2-3", are skipped. The empty string is the empty set.
//
// "N" and "all" depend on the machine; [Topology.ParseCPUSet] accepts those too.
func ParseCPUSet(list string) (CPUSet, error) { return parseList(list, noLastCPU) }

// ParseCPUSet is like the function [ParseCPUSet], but also accepts "N" for the last online CPU, as
// in "4-N", and "all" for "0-N".
func (t *Topology) ParseCPUSet(list string) (CPUSet, error) {
	return parseList(list, t.Online().last())
}

const noLastCPU = -1

func parseList(list string, lastCPU int) (CPUSet, error) {
	flags, items := splitFlags(list)
	if len(flags) > 0 && len(items) == 0 {
		return CPUSet{}, fmt.Errorf("CPU list %q has flags but no CPUs: end it with a list such as 0-3,8", list)
	}
	var b bitmap
	for _, item := range items {
		if err := b.addRange(item, lastCPU); err != nil {
			return CPUSet{}, fmt.Errorf("CPU list %q: %w", list, err)
		}
	}
	return b.freeze(), nil
}

// splitFlags splits a list into its leading isolcpus flags and the items after them. Like the
// kernel, it takes any run of commas and white space as one separator.
func splitFlags(list string) (flags, items []string) {
	items = strings.Fields(strings.ReplaceAll(list, ",", " "))
	for len(items) > 0 && slices.Contains([]string{"nohz", "domain", "managed_irq"}, items[0]) {
		flags, items = append(flags, items[0]), items[1:]
	}
	return flags, items
}

// addRange adds one item: "a", "a-b" or "a-b:used/group".
func (b *bitmap) addRange(item string, lastCPU int) error {
	span, stride, strided := strings.Cut(item, ":")
	from, to, err := parseSpan(span, lastCPU)
	if err != nil {
		return err
	}
	used, group := 1, 1
	if strided {
		if used, group, err = parseStride(stride, lastCPU); err != nil {
			return err
		}
	}
	for cpu := from; cpu <= to; cpu++ {
		if (cpu-from)%group < used {
			b.add(cpu)
		}
	}
	return nil
}

func parseSpan(span string, lastCPU int) (from, to int, err error) {
	if strings.EqualFold(span, "all") {
		span = "0-N"
	}
	low, high, isRange := strings.Cut(span, "-")
	if !isRange {
		high = low
	}
	if from, err = parseCPU(low, lastCPU); err != nil {
		return 0, 0, err
	}
	if to, err = parseCPU(high, lastCPU); err != nil {
		return 0, 0, err
	}
	if from > to {
		return 0, 0, fmt.Errorf("the range %d-%d runs backwards: put the lower CPU first", from, to)
	}
	return from, to, nil
}

func parseStride(stride string, lastCPU int) (used, group int, err error) {
	usedText, groupText, _ := strings.Cut(stride, "/")
	used, usedErr := parseCPU(usedText, lastCPU)
	group, groupErr := parseCPU(groupText, lastCPU)
	if usedErr != nil || groupErr != nil || group == 0 || used > group {
		return 0, 0, fmt.Errorf("%q is not a stride: write 0-7:2/4 for the first two of every four", stride)
	}
	return used, group, nil
}

func parseCPU(text string, lastCPU int) (int, error) {
	if text == "N" {
		if lastCPU == noLastCPU {
			return 0, errors.New(`"N" and "all" depend on the machine: give the last CPU by its number`)
		}
		return lastCPU, nil
	}
	n, err := strconv.ParseUint(text, 10, 16)
	if err != nil || n >= MaxCPUs {
		return 0, fmt.Errorf("%q is not a CPU number from 0 to %d: write a list such as 0-3,8", text, MaxCPUs-1)
	}
	return int(n), nil
}

// ParseMask parses the kernel's hexadecimal form, such as "ff,00000001": groups of 32 CPUs, the
// highest first.
func ParseMask(mask string) (CPUSet, error) {
	var b bitmap
	groups := strings.Split(mask, ",")
	for _, group := range slices.Backward(groups) {
		word, err := strconv.ParseUint(group, 16, 32)
		if err != nil {
			return CPUSet{}, fmt.Errorf("CPU mask %q: %w", mask, err)
		}
		b = append(b, byte(word), byte(word>>8), byte(word>>16), byte(word>>24))
	}
	set := b.freeze()
	if set.last() >= MaxCPUs {
		return CPUSet{}, fmt.Errorf("CPU mask %q goes past CPU %d", mask, MaxCPUs-1)
	}
	return set, nil
}

package affinity

import (
	"fmt"
	"math/bits"
	"strconv"
	"strings"
)

// MaxCPUs bounds CPU numbers, which run from 0 to MaxCPUs-1. It is the most that Linux can be
// built for on amd64.
const MaxCPUs = 8192

// CPUSet is an immutable set of CPU numbers. The zero value is empty. Sets can be compared with ==
// and used as map keys.
type CPUSet struct {
	bitmap string // CPU n is bit n%8 of byte n/8. The last byte is never zero.
}

// NewCPUSet returns the set of the given CPUs. It panics on a number that is negative or not below
// [MaxCPUs]; use [ParseCPUSet] for outside input.
func NewCPUSet(cpus ...int) CPUSet {
	var b bitmap
	for _, cpu := range cpus {
		if !validCPU(cpu) {
			panic(fmt.Sprintf("affinity: CPU %d is not between 0 and %d", cpu, MaxCPUs-1))
		}
		b.add(cpu)
	}
	return b.freeze()
}

func validCPU(cpu int) bool { return cpu >= 0 && cpu < MaxCPUs }

// Contains reports whether cpu is in the set.
func (s CPUSet) Contains(cpu int) bool {
	return cpu >= 0 && cpu/8 < len(s.bitmap) && s.bitmap[cpu/8]&(1<<(cpu%8)) != 0
}

// Len returns the number of CPUs in the set.
func (s CPUSet) Len() int {
	n := 0
	for i := range len(s.bitmap) {
		n += bits.OnesCount8(s.bitmap[i])
	}
	return n
}

// CPUs returns the members in ascending order, in a new slice that is never nil.
func (s CPUSet) CPUs() []int {
	cpus := make([]int, 0, s.Len())
	for i := range len(s.bitmap) {
		for b := s.bitmap[i]; b != 0; b &= b - 1 {
			cpus = append(cpus, i*8+bits.TrailingZeros8(b))
		}
	}
	return cpus
}

// Union returns the CPUs that are in either set.
func (s CPUSet) Union(other CPUSet) CPUSet {
	return s.combine(other, func(a, b byte) byte { return a | b })
}

// Intersection returns the CPUs that are in both sets.
func (s CPUSet) Intersection(other CPUSet) CPUSet {
	return s.combine(other, func(a, b byte) byte { return a & b })
}

// Difference returns the CPUs of s that are not in other.
func (s CPUSet) Difference(other CPUSet) CPUSet {
	return s.combine(other, func(a, b byte) byte { return a &^ b })
}

// String returns the kernel's list form, such as "0-3,8". The empty set gives "".
func (s CPUSet) String() string {
	var ranges []string
	for cpus := s.CPUs(); len(cpus) > 0; {
		n := 1
		for n < len(cpus) && cpus[n] == cpus[0]+n {
			n++
		}
		text := strconv.Itoa(cpus[0])
		if n > 1 {
			text += "-" + strconv.Itoa(cpus[n-1])
		}
		ranges, cpus = append(ranges, text), cpus[n:]
	}
	return strings.Join(ranges, ",")
}

// Mask returns the kernel's hexadecimal form, which [ParseMask] reads.
func (s CPUSet) Mask() string {
	words := make([]uint32, max(s.last(), 0)/32+1)
	for _, cpu := range s.CPUs() {
		words[len(words)-1-cpu/32] |= 1 << (cpu % 32)
	}
	mask := fmt.Sprintf("%x", words[0])
	for _, word := range words[1:] {
		mask += fmt.Sprintf(",%08x", word)
	}
	return mask
}

// MarshalText returns the same form as String.
func (s CPUSet) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText accepts what [ParseCPUSet] does. After an error the set is unchanged.
func (s *CPUSet) UnmarshalText(text []byte) error {
	parsed, err := ParseCPUSet(string(text))
	if err == nil {
		*s = parsed
	}
	return err
}

func (s CPUSet) empty() bool { return s.bitmap == "" }

func (s CPUSet) within(other CPUSet) bool { return s.Difference(other).empty() }

// first returns the lowest member, or -1.
func (s CPUSet) first() int {
	for i := range len(s.bitmap) {
		if s.bitmap[i] != 0 {
			return i*8 + bits.TrailingZeros8(s.bitmap[i])
		}
	}
	return -1
}

// last returns the highest member, or -1.
func (s CPUSet) last() int {
	if s.empty() {
		return -1
	}
	i := len(s.bitmap) - 1
	return i*8 + bits.Len8(s.bitmap[i]) - 1
}

// phrase names the set in a sentence: "CPU 3" or "CPUs 3-4".
func (s CPUSet) phrase() string {
	if s.Len() == 1 {
		return "CPU " + s.String()
	}
	return "CPUs " + s.String()
}

func (s CPUSet) combine(other CPUSet, op func(a, b byte) byte) CPUSet {
	out := make(bitmap, max(len(s.bitmap), len(other.bitmap)))
	copy(out, s.bitmap)
	for i := range out {
		var b byte
		if i < len(other.bitmap) {
			b = other.bitmap[i]
		}
		out[i] = op(out[i], b)
	}
	return out.freeze()
}

// firstNonEmpty returns the first of the sets that has a member.
func firstNonEmpty(sets ...CPUSet) CPUSet {
	for _, s := range sets {
		if !s.empty() {
			return s
		}
	}
	return CPUSet{}
}

// bitmap is a CPUSet under construction.
type bitmap []byte

func (b *bitmap) add(cpu int) {
	for len(*b) <= cpu/8 {
		*b = append(*b, 0)
	}
	(*b)[cpu/8] |= 1 << (cpu % 8)
}

func (b bitmap) freeze() CPUSet {
	for len(b) > 0 && b[len(b)-1] == 0 {
		b = b[:len(b)-1]
	}
	return CPUSet{string(b)}
}

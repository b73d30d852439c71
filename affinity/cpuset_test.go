package affinity

import (
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

func TestKernelListForms(t *testing.T) {
	m := flat(8, 1)
	for list, want := range map[string]string{
		"":                         "",
		"0-3,8\n":                  "0-3,8",
		"3, 1,,2,2":                "1-3",
		"8191":                     "8191",
		"100-160:2/25":             "100-101,125-126,150-151",
		"managed_irq,domain,2-3":   "2-3",
		"nohz,managed_irq,1,4-N":   "1,4-7",
		"N":                        "7",
		"ALL":                      "0-7",
		"all:1/2":                  "0,2,4,6",
		"1023-1025,2047,2048-2048": "1023-1025,2047-2048",
	} {
		if got, err := m.ParseCPUSet(list); err != nil || got.String() != want {
			t.Errorf("%q gives %q, %v; want %q", list, got, err, want)
		}
	}
}

func TestBadListsNameTheCure(t *testing.T) {
	for list, want := range map[string]string{
		"3-1": "lower CPU first", "8192": "0 to 8191", "-1": "such as", "1-": "such as", "+1": "such as", "two": "such as",
		"1,domain": "such as", "domain,": "no CPUs", "0-7:1/0": "stride", "0-7:3/2": "stride", "0-7:1": "stride",
		"4-N": "by its number", "all": "by its number",
	} {
		set := NewCPUSet(5)
		if err := set.UnmarshalText([]byte(list)); err == nil || !strings.Contains(err.Error(), want) || set != NewCPUSet(5) {
			t.Errorf("%q gives %q, %v; want no change and an error with %q", list, set, err, want)
		}
	}
}

func TestNewCPUSetPanicsOutOfRange(t *testing.T) {
	for _, cpu := range []int{-1, MaxCPUs} {
		func() {
			defer func() {
				if recover() == nil {
					t.Errorf("accepted CPU %d", cpu)
				}
			}()
			NewCPUSet(cpu)
		}()
	}
}

func TestSetsAgreeWithSlices(t *testing.T) {
	members := rapid.SliceOf(rapid.IntRange(0, MaxCPUs-1))
	rapid.Check(t, func(t *rapid.T) {
		a, b := members.Draw(t, "a"), members.Draw(t, "b")
		check := func(name string, got CPUSet, keep func(inA, inB bool) bool) {
			want := slices.Compact(slices.Sorted(slices.Values(slices.Concat(a, b))))
			want = slices.DeleteFunc(want, func(n int) bool { return !keep(slices.Contains(a, n), slices.Contains(b, n)) })
			if !slices.Equal(got.CPUs(), want) || got.Len() != len(want) || got != NewCPUSet(want...) {
				t.Fatalf("%s is %s, want %v", name, got, want)
			}
			for _, n := range slices.Concat(a, b, []int{-1, MaxCPUs}) {
				if got.Contains(n) != slices.Contains(want, n) {
					t.Fatalf("%s is wrong about %d", name, n)
				}
			}
		}
		x, y := NewCPUSet(a...), NewCPUSet(b...)
		check("the union", x.Union(y), func(a, b bool) bool { return a || b })
		check("the intersection", x.Intersection(y), func(a, b bool) bool { return a && b })
		check("the difference", x.Difference(y), func(a, b bool) bool { return a && !b })
		check("the operand", x, func(a, _ bool) bool { return a })
	})
}

func FuzzParseList(f *testing.F) {
	for _, seed := range []string{"", "0-3,8", "managed_irq,domain,4-N", "all:1/2", "0-8191:7/N"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, list string) {
		set, err := parseList(list, 63)
		if err != nil {
			return
		}
		text, _ := set.MarshalText()
		var again CPUSet
		if err := again.UnmarshalText(text); err != nil || again != set {
			t.Fatalf("%q prints as %q, which gives %q, %v", list, text, again, err)
		}
	})
}

func FuzzParseMask(f *testing.F) {
	for _, seed := range []string{"0", "00003", "0000,00000200,00000002", "1" + strings.Repeat(",00000000", MaxCPUs/32)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, mask string) {
		set, err := ParseMask(mask)
		if err != nil {
			return
		}
		if again, err := ParseMask(NewCPUSet(set.CPUs()...).Mask()); err != nil || again != set {
			t.Fatalf("%q gives %s, then %s, %v", mask, set, again, err)
		}
	})
}

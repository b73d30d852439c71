package image

import (
	"errors"
	"net/netip"
	"testing"

	"github.com/spindle/spindle/internal/image/partition"
	"github.com/spindle/spindle/internal/testenv"
)

func noVariables(string) string { return "" }

func TestOriginOutlivesAKexec(t *testing.T) {
	variables := map[string]string{
		"LoaderDevicePartUUID": "0A-1B", "LoaderEntrySelected": "spindle-b+3.efi", "LoaderBootCountPath": `\EFI\Linux\spindle b+2-1.efi`,
	}
	first := provenanceOf("quiet spindle.disk=S%201", func(name string) string { return variables[name] })
	want := provenance{disk: partition.Identity{GUID: "0A-1B", Serial: "S 1"}, slot: "spindle b+2-1.efi"}
	if first != want {
		t.Fatalf("got %+v", first)
	}
	if want.restarted = true; provenanceOf(first.mark("quiet spindle.disk=S%201")+"\n", noVariables) != want {
		t.Errorf("%q loses some of %+v", first.mark(""), want)
	}
}

func FuzzOrigin(f *testing.F) {
	f.Add("quiet spindle.slot=x spindle.boot=%", "0A", "a b+1.efi")
	f.Fuzz(func(t *testing.T, cmdline, guid, slot string) {
		got := provenanceOf(provenance{disk: partition.Identity{GUID: guid}, slot: slot}.mark(cmdline), noVariables)
		if !got.restarted || got.slot != slot || got.disk.GUID != guid {
			t.Fatalf("got %+v", got)
		}
	})
}

// bootedMachine follows the note and the kexecs over several boots.
type bootedMachine struct {
	note          bool
	kexecs        int
	noteAtRestart bool
}

func (m *bootedMachine) boot(o provenance, wanted string) error {
	return o.restartOnce(wanted, func(set bool) (was bool, err error) {
		was, m.note = m.note, set
		return was, nil
	}, func(string) error {
		m.kexecs, m.noteAtRestart = m.kexecs+1, m.note
		return errors.New("refused")
	})
}

func TestKexecNeverLoops(t *testing.T) {
	local, restarted := provenance{slot: "a.efi"}, provenance{slot: "a.efi", restarted: true}
	for name, c := range map[string]struct {
		origin    provenance
		note      bool
		wanted    string
		kexecs    int
		complaint string
	}{
		"nothing to change":          {local, true, "", 0, ""},
		"kexec is refused":           {local, false, "x", 1, "refused"},
		"the new kernel arrives":     {restarted, true, "", 0, ""},
		"it wants another line":      {restarted, false, "y", 0, "restarted once"},
		"the new kernel died":        {local, true, "x", 0, "the last boot ended"},
		"from the network":           {provenance{}, false, "x", 0, `have its boot loader pass "x"`},
		"from the network, as meant": {provenance{}, false, "", 0, ""},
	} {
		t.Run(name, func(t *testing.T) {
			m := bootedMachine{note: c.note}
			if err := m.boot(c.origin, c.wanted); c.complaint != "" {
				testenv.FailsWith(t, err, c.complaint)
			} else {
				testenv.Must(t, err)
			}
			if m.kexecs != c.kexecs || m.note || m.noteAtRestart != (c.kexecs > 0) {
				t.Errorf("got %+v", m)
			}
		})
	}
}

func TestFurtherLinksAreChecked(t *testing.T) {
	address := netip.MustParsePrefix("192.0.2.10/24")
	testenv.Must(t, Network{More: []Link{{VLAN: 7}, {Interface: "eth1", For: []string{"cluster", "admin"}}, {Address: address}}}.Check())
	for complaint, n := range map[string]Network{
		"asks DHCP again":    {Interface: "eth0", More: []Link{{}}},
		"an earlier address": {Address: address, More: []Link{{Interface: "eth1", Address: address}}},
		"no VLAN 4095":       {More: []Link{{VLAN: 4095}}},
		`for "feed"`:         {More: []Link{{VLAN: 1, For: []string{"feed"}}}},
		`for "admin"`:        {More: []Link{{VLAN: 1, For: []string{"admin"}}, {VLAN: 2, For: []string{"admin"}}}},
		"at most 16":         {More: make([]Link, 16)},
	} {
		testenv.FailsWith(t, n.Check(), complaint)
	}
}

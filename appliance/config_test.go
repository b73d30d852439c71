package appliance

import (
	"net/netip"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"github.com/spindle/spindle/internal/testenv"
)

func TestConfigMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"\n[network]\ngatway = 1":       `line 3: unknown key "network.gatway"`,
		`auth = "off"`:                  `line 1, .*unknown auth "off": use "none"`,
		"\n" + `packet_path = "dpdk"`:   `line 2, .*use "udp" or "xdp"`,
		`listen = "7400"`:               `line 1, `,
		`cpus = "3-1"`:                  `line 1, .*3-1`,
		`max_spinners = -1`:             `line 1, `,
		"[[threads]]\nwait = \"hurry\"": `line 2, .*use spin, yield, block or sleep`,
		"data = ":                       `line 1, `,
		strings.Repeat("#", 70_000):     `at most 65536 bytes`,
	} {
		if _, err := ParseConfig([]byte(text)); err == nil || !regexp.MustCompile(want).MatchString(err.Error()) {
			t.Errorf("%.40q: got %v, want %s", text, err, want)
		}
	}
}

func TestImageDefaults(t *testing.T) {
	c, err := ParseImageConfig([]byte("auth = \"none\"\nlisten = \"0.0.0.0:9000\""))
	c = c.on(netip.MustParseAddr("192.0.2.9"))
	if got := c.Listen.String() + " " + c.Feed.String() + " " + c.Admin.String(); err != nil || c.PacketPath != XDP ||
		got != "192.0.2.9:9000 192.0.2.9:7401 192.0.2.9:7402" {
		t.Errorf("%+v, %v", c, err)
	}
}

func TestManualCoversEveryKey(t *testing.T) {
	manual, err := os.ReadFile(filepath.Join(testenv.Checkout(), "docs", "configuration.md"))
	if err != nil {
		t.Fatal(err)
	}
	for field := range reflect.TypeFor[Config]().Fields() {
		if key := field.Tag.Get("toml"); key != "-" && !regexp.MustCompile("\\| `\\[*"+key+"\\]*` ").Match(manual) {
			t.Errorf("the manual lacks %s", key)
		}
	}
	example := regexp.MustCompile("(?s)```toml\n(.*?)```").FindSubmatch(manual)
	if _, err := ParseConfig(example[1]); err != nil {
		t.Errorf("the manual's example: %v", err)
	}
}

func FuzzParseConfig(f *testing.F) {
	f.Add("auth = \"none\"\nlisten = \"10.0.0.1:7400\"\ncpus = \"1-3\"\n[[threads]]\nstages = [\"logic\"]\ncpu = 1\nwait = \"spin\"")
	f.Add("feed = \"[::1]:1\"\nfeed_networks = [\"10.0.0.0/8\"]\n[network]\naddress = \"10.0.0.1/8\"")
	f.Fuzz(func(t *testing.T, text string) {
		if c, err := ParseImageConfig([]byte(text)); err == nil && !strings.Contains(text, "none") && !strings.Contains(text, `\`) &&
			!c.Listen.Addr().Unmap().IsLoopback() {
			t.Errorf("%q opens %v without saying so", text, c.Listen)
		}
	})
}

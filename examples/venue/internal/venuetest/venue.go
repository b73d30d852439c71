package venuetest

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"github.com/spindle/spindle/appliance/exchange"
	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/price"
)

// build has `go tool` link the binary into Go's build cache. There the tests of all packages share
// it, and there is nothing to remove afterwards.
var build = sync.OnceValues(func() (string, error) {
	// Test results are cached by the files that a test has looked at, and the child's looks do not count.
	err := filepath.WalkDir(Module(), func(_ string, _ os.DirEntry, err error) error { return err })
	if err != nil {
		return "", err
	}
	var path []byte
	for range 2 { // The run that links it names a temporary copy.
		var stderr bytes.Buffer
		cmd := exec.Command("go", "tool", "-n", "venue")
		cmd.Dir, cmd.Env, cmd.Stderr = Module(), append(os.Environ(), "CGO_ENABLED=0"), &stderr
		if path, err = cmd.Output(); err != nil {
			return "", fmt.Errorf("build the venue: %w\n%s", err, &stderr)
		}
	}
	return string(bytes.TrimSpace(path)), nil
})

// Program returns the venue's binary, which it builds once.
func Program(t testing.TB) string {
	t.Helper()
	Slow(t)
	path, err := build()
	if err != nil {
		t.Fatal(err)
	}
	return path
}

// Instrument returns an entry for local.Options.
func Instrument(t testing.TB, symbol, tick, shard string) (i config.Instrument) {
	t.Helper()
	var err error
	if i.Symbol, err = exchange.ParseInstrument(symbol); err == nil {
		i.Tick, err = price.ParseTick(tick)
	}
	if err != nil {
		t.Fatal(err)
	}
	i.Shard = shard
	return i
}

// Start is local.Start for a slow test, and fills in Program, Small and Dir. The venue is stopped at the
// test's end, and if that has failed, the ends of its logs are shown.
func Start(t testing.TB, o local.Options) *local.Venue {
	t.Helper()
	if o.Program, o.Small = Program(t), true; o.Dir == "" {
		o.Dir = Dir(t)
	}
	if _, err := local.PostgresPrograms(); err != nil && o.Database {
		Missing(t, "PostgreSQL's server")
	}
	v, err := local.Start(t.Context(), o)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := v.Stop(); err != nil {
			t.Error(err)
		}
		for _, p := range v.Processes() {
			if log := p.Log(); t.Failed() && log != "" {
				t.Logf("%s:\n%s", p.Name, log[max(0, len(log)-3000):])
			}
		}
	})
	return v
}

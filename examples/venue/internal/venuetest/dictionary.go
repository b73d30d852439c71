package venuetest

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// Dictionary returns the path of the standard data dictionary for FIX 4.4, in quickfixgo's source.
func Dictionary(t testing.TB) string {
	t.Helper()
	cmd := exec.Command("go", "list", "-m", "-f", "{{.Dir}}", "github.com/quickfixgo/quickfix")
	cmd.Dir = Module()
	dir, err := cmd.Output()
	if err != nil {
		t.Fatalf("%v: %v", cmd, err)
	}
	return filepath.Join(strings.TrimSpace(string(dir)), "spec", "FIX44.xml")
}

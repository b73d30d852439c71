package main

import (
	"errors"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/spindle/spindle/internal/appliance/child"
	"github.com/spindle/spindle/internal/benchmarks/acceptbench"
	"github.com/spindle/spindle/internal/testenv"
)

func TestAcceptanceFailsWithoutZeroCopy(t *testing.T) {
	testenv.Slow(t)
	dir := diskDir(t)
	accept := here.start(t, "bench", "accept", "--time", "10ms", "--dir", dir, "--json")
	if exit, ok := errors.AsType[*exec.ExitError](accept.Wait()); !ok || exit.ExitCode() != 1 {
		t.Fatalf("it did not fail: %s", &accept.stderr)
	}
	expectText(t, accept.stderr.String(), "the server is not fit: zero-copy")
	r := decode[struct {
		Fit    bool
		Checks []acceptbench.Verdict
	}](t, accept.stdout.Bytes())
	if r.Fit || len(r.Checks) < 4 || slices.ContainsFunc(r.Checks, func(v acceptbench.Verdict) bool { return v.Reason == "" }) {
		t.Errorf("%+v", r)
	}
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("it left %v behind", left)
	}
}

func TestCommandsForABootedNodeRefuseMistakes(t *testing.T) {
	testenv.Slow(t)
	dir := diskDir(t)
	admin := "--admin=" + startNode(t, child.OnLoopback(program, "--data", diskDir(t))).Admin.String()
	open, keyed := writeFile(t, dir, "open.toml", `auth = "none"`), writeFile(t, dir, "keyed.toml", `node_key = "absent.key"`)
	for _, c := range []struct {
		want string
		args []string
	}{
		{"did not boot from an image", []string{"logs", admin}},
		{"did not boot from an image", []string{"image", "rollback", admin}},
		{"did not boot from an image", []string{"image", "configure", admin, "--config", open}},
		{"did not boot from an image", []string{"bench", "wait", admin, "--yes"}},
		{"give the .efi file", []string{"image", "upgrade", open, admin}},
		{"give the .efi file", []string{"image", "upgrade", writeFile(t, dir, "cut.efi", "MZ"), admin}},
		{"nothing to change", []string{"image", "configure", admin}},
		{"--new-key", []string{"image", "configure", admin, "--config", keyed}},
		{"at least 1", []string{"image", "run", open, "--cores", "0"}},
		{"give --config", []string{"image", "configure", open}},
		{"name either", []string{"image", "configure", "--config", open}},
		{"use from 5s", []string{"image", "configure", admin, "--config", writeFile(t, dir, "dog.toml", "auth = \"none\"\nwatchdog = \"1s\"")}},
	} {
		refused := here.start(t, c.args...)
		if refused.Wait() == nil {
			t.Errorf("%q succeeded", c.args)
		}
		expectText(t, refused.stderr.String(), c.want)
	}
}

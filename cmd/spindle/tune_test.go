package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/spindle/spindle/internal/testenv"
)

func TestTuneAFakeMachine(t *testing.T) {
	testenv.Slow(t)
	const interval = "proc/sys/vm/stat_interval"
	dir := testenv.OpenDir(t, os.TempDir())
	root := filepath.Join(dir, "root")
	// Only a user who could not change this machine runs the commands, and always on a sysroot.
	run := func(command string, succeeds bool, want string) string {
		t.Helper()
		c := launcher(here.asNobody).start(t, append(strings.Fields(command), "--sysroot", root)...)
		err := c.Wait()
		if all := c.stdout.String() + c.stderr.String(); (err == nil) != succeeds || !regexp.MustCompile("(?s)"+want).MatchString(all) {
			t.Fatalf("%s: %v\n%s\nwant: %s", command, err, all, want)
		}
		return c.stdout.String()
	}
	put := func(name, text string) {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		must(t, os.Chmod(writeFile(t, root, name, text), 0o666))
	}
	put("proc/cpuinfo", "processor: 0\nvendor_id: GenuineIntel\ncpu family: 6\nmodel: 106\n")
	put("sys/devices/system/cpu/online", "0-3")
	put("proc/cmdline", "quiet")
	put("proc/9/comm", "irqbalance")
	put(interval, "1")
	must(t, os.Chmod(root, 0o777))
	site := writeFile(t, dir, "site.toml", "name = 'ours'\nknob = [{name = 'skew-tick', drop = true, reason = 'r'}]")
	config := writeFile(t, dir, "node.toml", "max_spinners = 1\n[tuning]\nopt_in = ['mitigations-off']\n"+
		"[[tuning.site]]\nname = 'fleet'\n[[tuning.site.knob]]\nname = 'stat-interval'\nvalue = '30'\nreason = 'r'")
	must(t, os.Chmod(site, 0o644))
	must(t, os.Chmod(config, 0o644))

	run("tune profiles", true, `sierra-forest.*Profile: +ice-lake-sp.*opt in:.*mitigations-off`)
	run("tune profiles --json --site "+site, true, `"chosen": \{\s+"name": "ours"`)
	run("plan --profile xeon", false, `no profile "xeon".*skylake-sp`)
	run("plan --json --config "+config, true, `"profile": "fleet".*domain,1 .*mitigations=off`)
	run("tune check", false, `Drift:.*stat-interval +wanted 10, actual 1,.*why: .*irqbalance`)
	run("tune apply", false, `Would change:.*1 to 10.*isolcpus=.*update-grub.*irqbalance.*--yes`)
	run("tune apply --yes", true, `Changed.*1 to 10`)
	run("tune apply --yes --json --config "+config, true, `"from": "10",\s+"to": "30"`)
	run("tune apply --undo", false, `30 to 1 .*--yes`)
	run("tune apply --undo --yes", true, `30 to 1 `)
	run("tune apply --yes", true, `1 to 10`)
	put("proc/cmdline", decode[struct{ Cmdline string }](t, []byte(run("plan --json", true, ""))).Cmdline)
	onMachine := run("tune check --json", true, `"drift": false`)

	run("tune capture "+filepath.Join(dir, "capture"), true, `Wrote`)
	root = filepath.Join(dir, "capture")
	if got := run("tune check --json", true, ""); got != onMachine {
		t.Errorf("the capture gives\n%s\nand the machine\n%s", got, onMachine)
	}
}

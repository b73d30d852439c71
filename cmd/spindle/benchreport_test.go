package main

import (
	"os"
	"strings"
	"testing"

	"github.com/spindle/spindle/internal/testenv"
)

func TestBenchReportDrawsWhatThePipelineMeasured(t *testing.T) {
	testenv.Slow(t)
	t.Chdir(diskDir(t))
	here.run(t, strings.Fields("bench pipeline --nodes 1 --load single --cold --rounds 1 --time 10ms -o run")...)
	here.run(t, strings.Fields("bench report run run -o page.html --plot plot.svg")...)
	for args, want := range map[string]string{
		"run": "nothing to write", "run -o ./run": "the name of a run", "run -o other.json": "the name of a run",
		"run -o x --plot x": "the same name", "run plot.svg -o page.html": "plot.svg: it is not a run",
	} {
		if c := here.start(t, strings.Fields("bench report "+args)...); c.Wait() == nil || !strings.Contains(c.stderr.String(), want) {
			t.Errorf("%s: %s", args, &c.stderr)
		}
	}
	for name, want := range map[string]string{"page.html": "p50, to the floors", "plot.svg": "One node", "run": `"trials"`} {
		if text, err := os.ReadFile(name); err != nil || !strings.Contains(string(text), want) {
			t.Errorf("%s lacks %q: %v", name, want, err)
		}
	}
}

package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/spindle/spindle/examples/venue/internal/config"
	"github.com/spindle/spindle/examples/venue/internal/local"
	"github.com/spindle/spindle/examples/venue/internal/venuetest"
)

func TestAClientOnTheCppLibraryTradesAndCancels(t *testing.T) {
	venuetest.Slow(t)
	compiler, client := venuetest.Tool(t, "g++"), filepath.Join(t.TempDir(), "client")
	if _, err := os.Stat("/usr/include/quickfix"); err != nil {
		venuetest.Missing(t, "Debian's libquickfix-dev")
	}
	if output, err := exec.Command(compiler, "-std=c++14", "-Wno-deprecated", "-o", client, "cpp/client.cpp", "-lquickfix", "-pthread").CombinedOutput(); err != nil {
		t.Fatalf("%v: %s", err, output)
	}
	v := venuetest.Start(t, local.Options{
		Lone: true, Patient: true, Traders: []string{"ANA"}, Instruments: []config.Instrument{venuetest.Instrument(t, "AAPL", "0.01", "a")},
	})
	run := func(password string) (string, error) {
		at := v.Config.Gateway.Listen
		cmd := exec.CommandContext(t.Context(), client, at.Addr().String(), strconv.Itoa(int(at.Port())), v.Config.Gateway.CompID, "ANA", "AAPL", "587.25", venuetest.Dictionary(t))
		cmd.Env = append(os.Environ(), "VENUE_PASSWORD="+password)
		output, err := cmd.CombinedOutput()
		return string(output), err
	}

	if output, err := run("wrong"); err == nil || !strings.HasPrefix(output, "refused: ") || !strings.Contains(output, "|35=5|") {
		t.Errorf("with a wrong password: %v: %s", err, output)
	}
	output, err := run(v.Passwords["ANA"])
	got, want := strings.Split(strings.TrimSpace(output), "\n"), []string{
		"logged on",
		"offer: new, 0 filled, 100 left",
		"bid: new, 0 filled, 40 left",
		"bid: traded 40 at 587.25, 40 filled, 0 left",
		"offer: traded 40 at 587.25, 40 filled, 60 left",
		"cancel: cancelled, 40 filled, 0 left",
	}
	if len(got) == len(want) {
		slices.Sort(got[3:5]) // Either side may hear first.
	}
	if err != nil || !slices.Equal(got, want) {
		t.Errorf("%v:\n%s", err, output)
	}
}

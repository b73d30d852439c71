package host

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/spindle/spindle/affinity"
	"github.com/spindle/spindle/internal/appliance/adminapi"
	"github.com/spindle/spindle/internal/appliance/config"
	"github.com/spindle/spindle/internal/image"
	"github.com/spindle/spindle/internal/journal"
	"github.com/spindle/spindle/internal/tuning"
)

// From power-on to serving:
//
//	image.Boot ─ wantedCmdline ─ kexec ─ prepare ─────── recovery ─ BeforeServing ─ stages
//	                                     network, disk,             clock, interrupts,
//	                                     tuning, clock              memory

// tunedSystem is the kernel, links and clock under the node. It is a [node.System].
type tunedSystem struct {
	system *image.System
	links  []image.Connection
	tuning *tuning.Tuning // Nil if it could not be planned.
	clock  *image.Clock
	log    *slog.Logger

	mu      sync.Mutex
	notices []string
	checked adminapi.TuningReport
	asked   time.Time // When the last check began.
}

// wantedCmdline is for image.Boot. It leaves a fault in the configuration for later, when the
// network is up.
func wantedCmdline(system *image.System) string {
	c, err := config.ParseImage(system.Config)
	if err != nil {
		return ""
	}
	nic, err := system.LikelyNIC(c.Network)
	if err != nil {
		return ""
	}
	t, err := planTuning(c, nic)
	if err != nil {
		return ""
	}
	if booted, err := t.Booted(); booted || err != nil {
		return ""
	}
	line, _ := t.Merge(kernelCmdline()) // One that is too long shows as drift.
	return line
}

func planTuning(c config.Config, nics ...string) (*tuning.Tuning, error) {
	profile, err := tuning.Choose("", c.Tuning)
	if err != nil {
		return nil, err
	}
	return profile.Plan(config.PlanRequest(c), nics...)
}

// prepare does all between parsing an image's configuration and running its node. It
// returns the configuration with the machine's own addresses and paths even beside an error, so
// that a halted node can open its admin port. Set c.Log first, and call it once.
func (s *tunedSystem) prepare(ctx context.Context, c config.Config) (config.Config, error) {
	system := s.system
	if c.NodeKey != "" { // It names the file as it was on the machine that built the image.
		c.NodeKey = system.KeyFile
	}
	var networkErr, dataErr error
	s.links, networkErr = system.Connect(ctx, c.Network)
	c = c.Across(s.links)
	c.Data, dataErr = system.OpenData(ctx, c.JournalDisk, hasJournal)
	var floor time.Time
	if dataErr != nil || hasJournal(c.Data) {
		floor = time.Now() // Only recovery can tell how far back the clock may go.
	}
	s.clock = system.SetClock(c.Network, floor)
	if err := errors.Join(networkErr, dataErr); err != nil {
		return c, err
	}
	return c, s.tune(c)
}

// hasJournal errs towards yes.
func hasJournal(dir string) bool {
	_, err := journal.First(dir)
	return !errors.Is(err, journal.ErrNoJournal)
}

// tune fails only if the configuration does not suit the machine.
func (s *tunedSystem) tune(c config.Config) (err error) {
	nics := c.BusyNICs(s.links)
	likely, _ := s.system.LikelyNIC(c.Network) // Connect has found it too.
	if topology, err := affinity.Discover(""); err == nil && numaNodeOf(topology, likely) != numaNodeOf(topology, nics[0]) {
		s.notice(fmt.Sprintf("the CPUs were chosen near %s, which has no link: set interface under [network] to %s's MAC address", likely, nics[0]))
		nics = slices.Insert(nics, 0, likely)
	}
	if s.tuning, err = planTuning(c, nics...); err != nil {
		return fmt.Errorf("plan this machine's tuning: %w", err)
	}
	if notice := s.tuning.Profile.Notice; notice != "" {
		s.notice(notice)
	}
	s.apply()
	s.log.Info("tuned", "profile", s.tuning.Profile.Name, "isolated", s.tuning.Topology.Isolated.String())
	return nil
}

func numaNodeOf(t *affinity.Topology, name string) int {
	if i := slices.IndexFunc(t.NICs, func(nic affinity.NIC) bool { return nic.Name == name }); i >= 0 {
		return t.NICs[i].Node
	}
	return -1
}

// apply leaves what it holds open for as long as the machine runs.
func (s *tunedSystem) apply() {
	if _, err := s.tuning.Apply(); err != nil {
		s.log.Warn("some tuning did not take; `spindle tune check --admin` shows it", "error", err)
	}
}

func (s *tunedSystem) notice(text string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.notices = append(s.notices, text)
}

// Plan returns the one that the kernel was booted for, or nil if it was not.
func (s *tunedSystem) Plan(now *affinity.Topology) *affinity.Plan {
	if s.tuning.Plan.Isolate.Len() == 0 || s.tuning.Plan.Isolate != now.Isolated {
		return nil
	}
	return s.tuning.Plan
}

// stagesNUMANode is the NUMA node of the first thread's CPU, or -1 if that has none of its own.
func (s *tunedSystem) stagesNUMANode() int {
	for _, cpu := range s.tuning.Topology.CPUs {
		if cpu.ID == s.tuning.Plan.Threads[0].CPU {
			return cpu.Node
		}
	}
	return -1
}

// BeforeServing is called once the rings exist, with the time of the journal's last input.
func (s *tunedSystem) BeforeServing(stamped time.Time) {
	s.clock.Settle(stamped)
	s.apply() // Attaching XDP can make a NIC's queues and interrupts anew.
	if err := lockMemory(); err != nil {
		s.notice("memory is not locked: " + err.Error())
	} else {
		gatherMemory(s.stagesNUMANode())
	}
	_, _ = s.CheckTuning() // Status shows its error.
}

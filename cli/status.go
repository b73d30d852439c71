package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/spindle/spindle/affinity"
	"github.com/spindle/spindle/appliance"
)

type statusCommand struct {
	remoteFlag
	jsonFlag
}

func (*statusCommand) Help() string { return example("status --admin 10.0.0.5:7402 --json") }

func (c *statusCommand) Run(env *environment) error {
	status, err := c.node().Status(env.ctx)
	if err != nil {
		return err
	}
	return report(c.jsonFlag, status, describeStatus)
}

func describeStatus(w io.Writer, s appliance.Status) {
	fmt.Fprintf(w, "service\t%s\n", s.Service)
	fmt.Fprintf(w, "role\t%s%s\n", s.Role, choose(s.AtRisk, ", at risk: its disk has the only copy", ""))
	fmt.Fprintf(w, "committed\t%s inputs, which made %s events\n", number(s.Committed), number(s.Events))
	fmt.Fprintf(w, "intake\t%s\n", s.Intake)
	fmt.Fprintf(w, "journal\t%s MiB from sequence %d%s%s%s\n", number(int(s.JournalBytes>>20)), s.FirstSequence,
		reached("; snapshot at", s.Snapshot), reached("; archived to", s.Archived), reached("; backed up to", s.BackedUp))
	fmt.Fprintf(w, "addresses\trequests %v, feed %v, admin %v\n", s.Listen, s.Feed, s.Admin)
	fmt.Fprintf(w, "packet path\t%s\n", s.PacketPath)
	fmt.Fprintf(w, "direct I/O\t%s\n", choose(s.DirectIO, "yes", "no"))
	fmt.Fprintf(w, "datagrams\t%s refused, %s malformed, %s unsent; %s refused by the feed; %s repeated requests\n",
		number(s.Refused), number(s.Malformed), number(s.Unsent), number(s.FeedRefused), number(s.Repeats))
	fmt.Fprint(w, "\nSTAGE\tTHREAD\tCPU\tWAIT\tWORK\tBATCHES\tLONGEST GAP\n")
	for i, t := range s.Threads {
		for _, c := range t.Counters {
			fmt.Fprintf(w, "%s\t%d\t%s\t%s\t%s\t%s\t%s µs\n", c.Stage, i+1, describeCPU(t),
				t.Wait.String()+choose(t.Guarded, ", guarded", ""), number(c.Work), number(c.Batches), number(int(c.LongestGapUs)))
		}
	}
	list(w, "Alarms:", s.Alarms)
	list(w, "Missing:", s.Missing)
	list(w, "At start:", s.Notices)
}

func reached(what string, sequence uint64) string {
	return choose(sequence > 0, fmt.Sprint(what, " ", sequence), "")
}

func describeCPU(t appliance.ThreadStatus) string {
	words := []string{t.Allowed.String(), choose(t.CPU == affinity.Unpinned, "shared", "pinned")}
	if t.Isolated {
		words = append(words, "isolated")
	}
	return strings.Join(words, ", ")
}

func choose(condition bool, yes, no string) string {
	if condition {
		return yes
	}
	return no
}

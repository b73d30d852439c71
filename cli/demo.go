package cli

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spindle/spindle/appliance"
	"github.com/spindle/spindle/internal/demo"
)

type demoCommand struct {
	flowFlags
	jsonFlag
}

func (*demoCommand) Help() string { return example("demo --orders orders.csv") }

func (c *demoCommand) Run(env *environment) error {
	flow, err := c.flow(env.ctx)
	if err != nil {
		return err
	}
	if flow.Count < demo.MinOrders {
		return fmt.Errorf("%d orders leave no time to kill the node halfway: give at least %d", flow.Count, demo.MinOrders)
	}
	narrator := narrator{newProgress(flow.Count, 0)}
	ctx, stop := signal.NotifyContext(env.ctx, syscall.SIGHUP, syscall.SIGPIPE) // Clean up after these too.
	defer stop()
	result, err := demo.Run(ctx, flow, narrator)
	narrator.clear()
	if err != nil {
		return err
	}
	if err := report(c.jsonFlag, result, describeDemo); err != nil || result.Lost+result.Duplicated == 0 {
		return err
	}
	return errors.New("the journal does not hold each acknowledged order once: this is a bug in Spindle, or a disk that lies")
}

// narrator tells the demo on standard error.
type narrator struct{ *progress }

func (n narrator) Started(s appliance.Status) {
	fmt.Fprintf(os.Stderr, "Started a node on %v, with a journal in a temporary folder.\n", s.Listen)
	list(os.Stderr, "On a dedicated server it would be faster. Here:", s.Missing)
	fmt.Fprintf(os.Stderr, "\nSending %s orders. Each is on disk before it is acknowledged.\n", number(n.total))
}

func (n narrator) Progress(acknowledged int) { n.show(acknowledged) }

func (n narrator) Killed(acknowledged int) {
	n.clear()
	fmt.Fprintf(os.Stderr, "Killed the node with SIGKILL after %s orders. Restarting it from its journal.\n", number(acknowledged))
}

func describeDemo(w io.Writer, r demo.Result) {
	fmt.Fprintf(w, "\nacknowledged\t%s orders, which made %s trades\n", number(r.Acknowledged), number(r.Trades))
	fmt.Fprintf(w, "lost\t%s\nduplicated\t%s\n", number(r.Lost), number(r.Duplicated))
	fmt.Fprintf(w, "restart\t%.0f ms without replies\n", r.FailoverMs)
	describeSpeed(w, r.Result)
}

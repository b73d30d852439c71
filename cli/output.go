package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
)

// jsonFlag is embedded in each command that reports.
type jsonFlag struct {
	JSON bool `help:"Print the result as JSON."`

	toStderr bool // Standard output carries something else.
}

// report prints a result on standard output: as JSON, or by describe, which separates its columns
// with tabs.
func report[Result any](f jsonFlag, result Result, describe func(io.Writer, Result)) error {
	out := os.Stdout
	if f.toStderr {
		out = os.Stderr
	}
	if f.JSON {
		encoder := json.NewEncoder(out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(result)
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	describe(table, result)
	return table.Flush()
}

// grouped prints numbers with their thousands apart.
var grouped = message.NewPrinter(language.English)

func number[N int | uint64 | float64](n N) string { return grouped.Sprintf("%d", uint64(n)) }

// list prints sentences under a title, or nothing if there are none.
func list(w io.Writer, title string, sentences []string) {
	if len(sentences) > 0 {
		fmt.Fprintf(w, "\n%s\n  - %s\n", title, strings.Join(sentences, "\n  - "))
	}
}

// progress shows a count on standard error: a bar on a terminal, and otherwise a line for each
// tenth, though no more often than it is told to.
type progress struct {
	bar      *progressbar.ProgressBar
	total    int
	interval time.Duration
	tenths   int
	shownAt  time.Time
}

func newProgress(total int, interval time.Duration) *progress {
	p := &progress{total: total, interval: interval, shownAt: time.Now()}
	if total > 0 && term.IsTerminal(int(os.Stderr.Fd())) {
		p.bar = progressbar.NewOptions(total, progressbar.OptionSetWriter(os.Stderr), progressbar.OptionShowCount(),
			progressbar.OptionSetDescription("acknowledged"), progressbar.OptionClearOnFinish())
		p.interval = 50 * time.Millisecond
	}
	return p
}

func (p *progress) show(done int) {
	tenths := 10 * done / max(p.total, 1)
	if p.bar == nil && tenths == p.tenths || time.Since(p.shownAt) < p.interval {
		return
	}
	p.tenths, p.shownAt = tenths, time.Now()
	if p.bar != nil {
		_ = p.bar.Set(done) // A terminal that cannot be written to does not stop the work.
		return
	}
	fmt.Fprintf(os.Stderr, "%3d%%  %s of %s acknowledged\n", 10*tenths, number(done), number(p.total))
}

// clear makes room for other output.
func (p *progress) clear() {
	if p.bar != nil {
		_ = p.bar.Clear()
	}
}

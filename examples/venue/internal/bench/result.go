package bench

import (
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"
)

// Target is the most that Result.Ratio should be.
const Target = 1.5

// Result is what a run measured, without its warm-up.
type Result struct {
	Rounds  int     `json:"rounds"`
	Bursts  int     `json:"bursts_per_round"`
	EveryUs float64 `json:"every_us"`

	Venue        Latency `json:"venue"`
	Echo         Latency `json:"echo"`
	Engine       Latency `json:"engine"`
	EngineSingly Latency `json:"engine_one_in_flight"`

	Hops   []Hop   `json:"hops"`
	Stages []Stage `json:"stages"`

	// Ratio is what the venue's p50 adds to the echo's, over the engine's p50 in the same bursts.
	Ratio       float64   `json:"ratio"`
	RoundRatios []float64 `json:"ratio_by_round"`
	// RatioSingly is over the engine's p50 with one order in flight instead.
	RatioSingly float64 `json:"ratio_one_in_flight"`
	Target      float64 `json:"target"`
	// Overloaded means that a path's p50 is longer than the time between bursts. Then its orders
	// mostly waited for earlier bursts, and the ratios say nothing.
	Overloaded bool `json:"overloaded"`
}

// Latency is from when an order was due until its answer.
type Latency struct {
	Orders int     `json:"orders"`
	MeanUs float64 `json:"mean_us"`
	P50Us  float64 `json:"p50_us"`
	P99Us  float64 `json:"p99_us"`
}

func micros(d time.Duration) float64 { return float64(d) / float64(time.Microsecond) }

func latencyOf(samples []sample) Latency {
	var sum time.Duration
	times := make([]time.Duration, len(samples))
	for i, s := range samples {
		times[i] = s.answered.Sub(s.due)
		sum += times[i]
	}
	slices.Sort(times)
	percentile := func(p int) float64 { return micros(times[(len(times)*p+99)/100-1]) }
	return Latency{len(times), micros(sum) / float64(len(times)), percentile(50), percentile(99)}
}

func joined(rounds []round, path int) (all []sample) {
	for _, r := range rounds {
		all = append(all, r[path]...)
	}
	return all
}

func ratio(venue, echo, engine Latency) float64 { return (venue.P50Us - echo.P50Us) / engine.P50Us }

func summarize(o Options, rounds []round) *Result {
	of := func(path int) Latency { return latencyOf(joined(rounds, path)) }
	r := &Result{
		Rounds: o.Rounds, Bursts: o.Bursts, EveryUs: micros(o.Every), Target: Target,
		Venue: of(viaVenue), Echo: of(viaEcho), Engine: of(viaEngine), EngineSingly: of(viaEngineSingly),
	}
	r.Ratio, r.RatioSingly = ratio(r.Venue, r.Echo, r.Engine), ratio(r.Venue, r.Echo, r.EngineSingly)
	r.Overloaded = max(r.Venue.P50Us, r.Echo.P50Us, r.Engine.P50Us) > r.EveryUs
	for _, one := range rounds {
		r.RoundRatios = append(r.RoundRatios, ratio(latencyOf(one[viaVenue]), latencyOf(one[viaEcho]), latencyOf(one[viaEngine])))
	}
	return r
}

// String is the report for people.
func (r *Result) String() string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	fmt.Fprintf(w, "Order to first report, durable and replicated, with keys. Each order rests on the book.\n"+
		"Rounds: %d, of %d bursts of %d to %d orders, one every %g ms. Times count from when a burst was due.\n\n",
		r.Rounds, r.Bursts, MinBurst, MaxBurst, r.EveryUs/1e3)
	fmt.Fprintln(w, "PATH\tORDERS\tP50\tP99\tMEAN")
	names := [paths]string{"venue", "FIX echo", "engine", "engine, one in flight"}
	for i, l := range [paths]Latency{r.Venue, r.Echo, r.Engine, r.EngineSingly} {
		fmt.Fprintf(w, "%s\t%d\t%.0f µs\t%.0f µs\t%.0f µs\n", names[i], l.Orders, l.P50Us, l.P99Us, l.MeanUs)
	}
	fmt.Fprintln(w, "\nHOP\tMEAN\tSHARE\tCOVERS")
	for _, h := range r.Hops {
		fmt.Fprintf(w, "%s\t%.0f µs\t%.0f%%\t%s\n", h.Name, h.MeanUs, 100*h.Share, h.Covers)
	}
	fmt.Fprintln(w, "\nNODE\tSTAGE\tMEAN")
	for _, s := range r.Stages {
		fmt.Fprintf(w, "%s\t%s\t%.0f µs\n", s.Node, s.Stage, s.MeanUs)
	}
	verdict := "met"
	if r.Overloaded {
		verdict = "not judged, since the bursts piled up: run again with a longer --every"
	} else if r.Ratio > r.Target {
		verdict = "missed"
	}
	fmt.Fprintf(w, "\nAt p50 the venue adds %.0f µs to the echo: %.2f times the engine's, and from %.2f to %.2f by round.\n"+
		"Against the engine with one in flight it is %.2f times.\nThe target for the first, of at most %g, is %s.\n",
		r.Venue.P50Us-r.Echo.P50Us, r.Ratio, slices.Min(r.RoundRatios), slices.Max(r.RoundRatios), r.RatioSingly, r.Target, verdict)
	_ = w.Flush() // A Builder does not fail.
	return text.String()
}

package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/anymq-go/anymq/bench/internal/contender"
	"github.com/anymq-go/anymq/bench/internal/page"
)

// A measure is one figure of a work.
type measure struct {
	work, title, unit string
	of                func(sample) float64
	lowIsGood         bool
	targets           []target
}

// A target bounds anymq's figure: from below, or from above where low is good.
type target struct {
	broker string   // or empty for all
	rivals []string // the bound is a ratio to the best of these, or with none, the figure itself
	bound  float64
}

func rate(s sample) float64 { return 1e6 / s.Time }

var measures = []measure{
	{"send1", "1 blocking sender", "msg/s", rate, false, []target{{"", raws, 0.95}}},
	{"send64", "64 blocking senders", "msg/s", rate, false, []target{{"", raws, 0.95}, {"", peers, 1.2}}},
	{"async", "asynchronous sends", "msg/s", rate, false, []target{{"", raws, 0.9}}},
	{"listen", "Listen, acking each", "msg/s", rate, false, []target{{rabbitMQ, peers, 1.1}, {rabbitMQ, raws, 0.9}, {kafka, peers, 1.8}, {kafka, raws, 0.7}}},
	{"tx", "transactions of 100", "msg/s", rate, false, []target{{"", raws, 0.85}}},
	{"latency", "latency, median", "µs", func(s sample) float64 { return s.p50 }, true, []target{{"", raws, 1.2}}},
	{"latency", "latency, p99", "µs", func(s sample) float64 { return s.p99 }, true, []target{{"", raws, 1.2}}},
	{tripWork, "send, receive, ack", "µs", func(s sample) float64 { return s.Time }, true, []target{{"", peers, 0.25}}},
	// Rounded, since the runtime's own few allocations are counted too.
	{tripWork, "send, receive, ack", "allocations", func(s sample) float64 { return math.Round(s.Allocs) }, true, []target{{"", nil, 6}}},
}

// The targets of 500 idle Kafka queues.
const (
	idleSocketsTarget  = 30
	idleRequestsTarget = 318  // a second
	idleCPUTarget      = 4.25 // per cent of a core
)

// quantile interpolates between neighbours, and is NaN for no values.
func quantile(values []float64, q float64) float64 {
	if len(values) == 0 {
		return math.NaN()
	}
	sorted := slices.Sorted(slices.Values(values))
	whole, part := math.Modf(q * float64(len(sorted)-1))
	low := int(whole)
	return sorted[low] + part*(sorted[min(low+1, len(sorted)-1)]-sorted[low])
}

func (r results) quantile(c cell, of func(sample) float64, q float64) float64 {
	var values []float64
	for _, s := range r[c] {
		values = append(values, of(s))
	}
	return quantile(values, q)
}

// best returns the best of the contenders' medians, or NaN if none ran.
func (r results) best(broker string, m measure, contenders ...string) float64 {
	best := math.NaN()
	for _, name := range contenders {
		median := r.quantile(cell{broker, m.work, name}, m.of, 0.5)
		if math.IsNaN(best) || m.lowIsGood && median < best || !m.lowIsGood && median > best {
			best = median
		}
	}
	return best
}

// standing returns anymq's figure as a target counts it, and what it is a ratio to.
func (r results) standing(broker string, m measure, t target) (got float64, of string) {
	got = r.best(broker, m, contender.Anymq)
	switch {
	case t.rivals == nil:
		return got, ""
	case t.rivals[0] == contender.Raw:
		of = " of raw"
	default:
		of = " of the better peer"
	}
	return got / r.best(broker, m, t.rivals...), of
}

// ratios judges a measure's targets, and returns its ratios in words.
func (r results) ratios(broker string, m measure, targets *page.Targets) string {
	judge := targets.AtLeast
	if m.lowIsGood {
		judge = targets.AtMost
	}
	var ratios []string
	for _, t := range m.targets {
		if t.broker != "" && t.broker != broker {
			continue
		}
		got, of := r.standing(broker, m, t)
		if judge(brokerTitles[broker]+": "+m.title+", "+m.unit+of, got, t.bound); of != "" && !math.IsNaN(got) {
			ratios = append(ratios, fmt.Sprintf("%.2f%s", got, of))
		}
	}
	return cmp.Or(strings.Join(ratios, "; "), "–")
}

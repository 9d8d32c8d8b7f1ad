package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"time"

	"github.com/anymq-go/anymq/bench/internal/contender"
	"github.com/anymq-go/anymq/bench/internal/page"
	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

const (
	poolGroups = 1000
	slowGroup  = "slow"
)

var partitioned = factory.DestinationConfig{Order: factory.GroupOrder, Partitions: 16}

// A finding is one figure in words, and as a number for its target.
type finding struct {
	title, measured string
	judge           func(targets *page.Targets, what string, got, bound float64)
	got, bound      float64
}

var atLeast, atMost = (*page.Targets).AtLeast, (*page.Targets).AtMost

var poolWorks = []struct {
	name    string
	measure func(context.Context, poolRig) ([]finding, error)
}{
	{"failing", measureFailing}, {"retries", measureRetries}, {"slow", measureSlowGroup}, {"share", measureShares},
}

func poolWorkNames() (names []string) {
	for _, w := range poolWorks {
		names = append(names, w.name)
	}
	return names
}

// measurePools returns a table for each broker.
func measurePools(ctx context.Context, o *options, brokers map[string]contender.Broker) (tables string, err error) {
	for _, broker := range o.brokers {
		var rows [][]string
		for _, w := range poolWorks {
			if !slices.Contains(o.works, w.name) || ctx.Err() != nil {
				continue
			}
			began := time.Now()
			findings, failure := w.measure(ctx, poolRig{o, brokers[broker], broker + "-" + w.name})
			if failure != nil {
				err = errors.Join(err, fmt.Errorf("%s, %s: %w", broker, w.name, failure))
				continue
			}
			for _, f := range findings {
				f.judge(&o.targets, brokerTitles[broker]+": "+f.title, f.got, f.bound)
				rows = append(rows, []string{f.title, f.measured})
				fmt.Fprintf(o.progress, "%-8s %-8s in %4.1f s: %s\n", broker, w.name, time.Since(began).Seconds(), f.measured)
			}
		}
		tables += table([]string{brokerTitles[broker], "measured"}, rows)
	}
	return tables, errors.Join(err, ctx.Err())
}

// Each work runs the hard case first, so that a broker's warming up counts against it.

func measureFailing(ctx context.Context, rig poolRig) ([]finding, error) {
	const goodPerFailing = 19
	total := rig.count(40_000)
	run := func(name string, good, every int) (drained, error) {
		return rig.run(ctx, name, factory.DestinationConfig{}, 3, 1, func(p *pool) (drained, error) {
			if every > 0 {
				if err := p.prepareDelays(ctx); err != nil {
					return drained{}, err
				}
			}
			return p.drain(ctx, good, good, func(i int, msg *message.Message) []*message.Message {
				if every > 0 && i%every == 0 {
					return []*message.Message{failingMessage(), msg}
				}
				return []*message.Message{msg}
			})
		})
	}
	hard, err := run("hard", total-total/(goodPerFailing+1), goodPerFailing)
	if err != nil {
		return nil, err
	}
	usual, err := run("usual", total, 0)
	limit := 3*usual.took + 2*time.Second
	return []finding{{
		title:    "good messages, when 5% of " + commas(total) + " always fail",
		measured: fmt.Sprintf("%s s%s, against %s s%s with none failing", figure(hard.took.Seconds()), hard.shortfall(), figure(usual.took.Seconds()), usual.shortfall()),
		judge:    atMost, got: ifWhole(hard.took.Seconds(), hard, usual), bound: limit.Seconds(),
	}}, err
}

func measureRetries(ctx context.Context, rig poolRig) ([]finding, error) {
	const mostGrowth = 64 // MiB; the bodies alone have 98
	waiting, good := rig.count(100_000), rig.count(50_000)
	settings := factory.DestinationConfig{RetryDelay: new(time.Hour)}
	drain := func(p *pool) (drained, error) {
		return p.drain(ctx, good, good, func(_ int, msg *message.Message) []*message.Message { return []*message.Message{msg} })
	}
	var failed drained
	var growth float64
	hard, err := rig.run(ctx, "hard", settings, 1, 1, func(p *pool) (_ drained, err error) {
		if err := p.prepareDelays(ctx); err != nil {
			return drained{}, err
		}
		if err := p.send(ctx, waiting, func(int) []*message.Message { return []*message.Message{failingMessage()} }); err != nil {
			return drained{}, err
		}
		before := liveHeapMiB()
		if failed, err = p.work(ctx, waiting, 3*poolPatience, func() int { return int(p.failures.Load()) }); err != nil {
			return drained{}, err
		}
		growth = max(liveHeapMiB()-before, 0)
		return drain(p)
	})
	if err != nil {
		return nil, err
	}
	usual, err := rig.run(ctx, "usual", settings, 1, 1, drain)
	rate := halfTheUsualRate("good messages behind "+commas(waiting)+" that await a retry", hard, usual)
	rate.got = ifWhole(rate.got, failed)
	return []finding{rate, {
		title:    "the heap's growth as those " + commas(waiting) + " fail",
		measured: fmt.Sprintf("%s MiB, in %s s%s", figure(growth), figure(failed.took.Seconds()), failed.shortfall()),
		judge:    atMost, got: ifWhole(growth, failed), bound: mostGrowth,
	}}, err
}

func liveHeapMiB() float64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc) / (1 << 20)
}

func measureSlowGroup(ctx context.Context, rig poolRig) ([]finding, error) {
	const othersPerSlow = 4
	others := rig.count(60_000)
	run := func(name string, slow bool) (drained, error) {
		return rig.run(ctx, name, partitioned, 1, 8, func(p *pool) (drained, error) {
			// About a sixteenth of the others share the slow group's partition, and may wait.
			return p.drain(ctx, others, others*9/10, func(i int, msg *message.Message) []*message.Message {
				msg.GroupID = strconv.Itoa(i % poolGroups)
				if !slow || i%othersPerSlow != 0 {
					return []*message.Message{msg}
				}
				extra := message.NewBytes(filler)
				extra.GroupID = slowGroup
				return []*message.Message{extra, msg}
			})
		})
	}
	hard, err := run("hard", true)
	if err != nil {
		return nil, err
	}
	usual, err := run("usual", false)
	return []finding{halfTheUsualRate("other partitions, beside a group with 20% of the traffic at 1 s a message", hard, usual)}, err
}

func halfTheUsualRate(title string, hard, usual drained) finding {
	ratio := hard.rate() / usual.rate()
	return finding{
		title:    title,
		measured: fmt.Sprintf("%s msg/s%s, %.2f of the usual %s%s", figure(hard.rate()), hard.shortfall(), ratio, figure(usual.rate()), usual.shortfall()),
		judge:    atLeast, got: ifWhole(ratio, hard, usual), bound: 0.5,
	}
}

func measureShares(ctx context.Context, rig poolRig) ([]finding, error) {
	total := max(rig.count(30_000), poolGroups)
	var shares []float64
	all, err := rig.run(ctx, "hard", partitioned, 3, 1, func(p *pool) (drained, error) {
		all, err := p.drain(ctx, total, total, func(i int, msg *message.Message) []*message.Message {
			msg.GroupID = strconv.Itoa(i % poolGroups)
			return []*message.Message{msg}
		})
		for _, w := range p.workers {
			shares = append(shares, 100*float64(w.handled.Load())/float64(total))
		}
		return all, err
	})
	if err != nil {
		return nil, err
	}
	return []finding{{
		title:    "three workers, 16 partitions, 1,000 groups",
		measured: fmt.Sprintf("%.0f%%, %.0f%% and %.0f%%%s", shares[0], shares[1], shares[2], all.shortfall()),
		judge:    atLeast, got: ifWhole(slices.Min(shares), all), bound: 20,
	}}, nil
}

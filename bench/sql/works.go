package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anymq-go/anymq/bench/internal/meter"
)

const senders = 64

var body = bytes.Repeat([]byte("x"), 256)

var workNames = []string{"send", "drain", "latency", "backlog", "snapshot"}

// A comparison is a work that every contender does.
type comparison struct {
	title string
	light bool // it measures a time at light load, so less is better
	// targets are anymq's figure over the better peer's, by database.
	targets map[string]float64
	run     func(ctx context.Context, size float64, r *rig) (float64, error)
}

var comparisons = map[string]comparison{
	"send":    {title: "64 blocking senders (msg/s)", targets: map[string]float64{"postgres": 2, "sqlite": 5}, run: sendWork},
	"drain":   {title: "draining a backlog (msg/s)", targets: map[string]float64{"postgres": 1.5, "sqlite": 5}, run: drainWork},
	"latency": {title: "median latency (ms)", light: true, targets: map[string]float64{"postgres": 1}, run: latencyWork},
}

func compare(ctx context.Context, o options, database string, work comparison) (medians []float64, err error) {
	entrants := contenders[database]
	results := make([][]float64, len(entrants))
	for round := range o.rounds {
		for turn := range entrants {
			i := (round + turn) % len(entrants)
			r, err := newRig(ctx, database, entrants[i], work.light)
			if err != nil {
				return nil, err
			}
			value, err := work.run(ctx, o.size, r)
			if r.close(); err != nil {
				return nil, fmt.Errorf("%s: %w", entrants[i].name, err)
			}
			results[i] = append(results[i], value)
		}
	}
	for _, values := range results {
		medians = append(medians, median(values))
	}
	return medians, nil
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

func scaled[N int | time.Duration](n N, size float64) N { return max(1, N(float64(n)*size)) }

// sendFor keeps the senders busy for a time, and counts their messages.
func sendFor(ctx context.Context, q queue, length time.Duration, sent *atomic.Int64) error {
	var group errgroup.Group
	end := time.Now().Add(length)
	for range senders {
		group.Go(func() error {
			for more := true; more; more = time.Now().Before(end) {
				if err := q.send(ctx, body); err != nil {
					return err
				}
				sent.Add(1)
			}
			return nil
		})
	}
	return group.Wait()
}

func sendWork(ctx context.Context, size float64, r *rig) (float64, error) {
	var warm, sent atomic.Int64
	if err := sendFor(ctx, r, scaled(time.Second/2, size), &warm); err != nil {
		return 0, err
	}
	start := time.Now()
	err := sendFor(ctx, r, scaled(2*time.Second, size), &sent)
	return float64(sent.Load()) / time.Since(start).Seconds(), err
}

// A pace is a rate of messages a second, and the most memory that the client held meanwhile.
type pace struct {
	rate   float64
	memory uint64
}

// drain times a backlog from the consumer's start until its acknowledgements are stored.
func drain(ctx context.Context, r *rig, count int) (pace, error) {
	err := r.load(ctx, body, count)
	if err == nil && r.schema != "" {
		err = r.analyze(ctx)
	}
	if err != nil {
		return pace{}, err
	}
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	var handled atomic.Int64
	peak, start := meter.WatchMemory(), time.Now()
	err = r.consume(consuming, func([]byte) {
		if handled.Add(1) == int64(count) {
			stop()
		}
	})
	if n := handled.Load(); err == nil && n != int64(count) {
		err = fmt.Errorf("%d of %d messages were handled", n, count)
	}
	return pace{float64(count) / time.Since(start).Seconds(), peak()}, err
}

// analyze does as autovacuum would, for a backlog that took a while to grow.
func (p *place) analyze(ctx context.Context) error {
	db, err := p.open()
	if err != nil {
		return err
	}
	var tables string
	err = db.QueryRowContext(ctx, `SELECT string_agg(format('%I.%I', schemaname, tablename), ', ') FROM pg_tables WHERE schemaname = $1`, p.schema).Scan(&tables)
	if err == nil {
		_, err = db.ExecContext(ctx, "ANALYZE "+tables)
	}
	return err
}

func drainWork(ctx context.Context, size float64, r *rig) (float64, error) {
	count := 100_000
	if r.schema == "" {
		count = 10_000 // goqite syncs twice for each
	}
	p, err := drain(ctx, r, scaled(count, size))
	return p.rate, err
}

func backlogRow(ctx context.Context, o options, database string) ([]string, error) {
	var paces [2]pace
	for i, count := range []int{100_000, 1_000_000} {
		r, err := newRig(ctx, database, contenders[database][0], false)
		if err != nil {
			return nil, err
		}
		paces[i], err = drain(ctx, r, scaled(count, o.size))
		if r.close(); err != nil {
			return nil, err
		}
	}
	return steadinessRow(o, database, "draining 1,000,000 (msg/s)", paces[1], "100,000", paces[0]), nil
}

// whileConsuming runs produce beside a consumer.
func whileConsuming(ctx context.Context, q queue, handle func([]byte), produce func(context.Context) error) error {
	group, ctx := errgroup.WithContext(ctx)
	consuming, stop := context.WithCancel(ctx)
	defer stop()
	group.Go(func() error { return q.consume(consuming, handle) })
	group.Go(func() error {
		defer stop()
		return produce(ctx)
	})
	return group.Wait()
}

// latencyWork sends fifty messages a second, through another connection than the consumer's.
func latencyWork(ctx context.Context, size float64, q *rig) (float64, error) {
	const warmUp = 10
	var times []float64
	arrived, epoch := make(chan time.Duration, 1), time.Now()
	err := whileConsuming(ctx, q, func(body []byte) {
		sent, _ := strconv.ParseInt(string(body), 10, 64) // it is ours
		arrived <- time.Since(epoch) - time.Duration(sent)
	}, func(ctx context.Context) error {
		for range warmUp + scaled(100, size) {
			time.Sleep(15*time.Millisecond + rand.N(10*time.Millisecond))
			if err := q.send(ctx, strconv.AppendInt(nil, int64(time.Since(epoch)), 10)); err != nil {
				return err
			}
			select {
			case took := <-arrived:
				times = append(times, took.Seconds()*1000)
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		return nil
	})
	if err != nil {
		return 0, err
	}
	return median(times[warmUp:]), nil
}

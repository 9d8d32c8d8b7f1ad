package main

import (
	"context"
	"database/sql"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anymq-go/anymq/bench/internal/meter"
)

// A flow is a queue with a consumer, to which senders come and go.
type flow struct {
	*rig
	sent, handled atomic.Int64
}

// maxLead keeps the senders from building a backlog, so that the rate is one that can last.
const maxLead = 20_000

func (f *flow) awaitLead(ctx context.Context, lead int64) error {
	for ctx.Err() == nil && f.sent.Load()-f.handled.Load() > lead {
		time.Sleep(time.Millisecond)
	}
	return ctx.Err()
}

func (f *flow) send(ctx context.Context, body []byte) error {
	if err := f.awaitLead(ctx, maxLead); err != nil {
		return err
	}
	return f.rig.send(ctx, body)
}

// run sends for a time, and returns once the consumer has caught up.
func (f *flow) run(ctx context.Context, length time.Duration) error {
	if err := sendFor(ctx, f, length, &f.sent); err != nil {
		return err
	}
	return f.awaitLead(ctx, 0)
}

func (f *flow) measure(ctx context.Context, size float64) (pace, error) {
	if err := f.run(ctx, scaled(time.Second, size)); err != nil {
		return pace{}, err
	}
	before, peak, start := f.handled.Load(), meter.WatchMemory(), time.Now()
	err := f.run(ctx, scaled(10*time.Second, size))
	return pace{float64(f.handled.Load()-before) / time.Since(start).Seconds(), peak()}, err
}

// holdSnapshot leaves a transaction open until ctx ends. On PostgreSQL it has an id, as one that has written does.
func (f *flow) holdSnapshot(ctx context.Context) error {
	db, err := f.open()
	if err != nil {
		return err
	}
	options, query := &sql.TxOptions{Isolation: sql.LevelRepeatableRead}, "SELECT pg_current_xact_id()::text"
	if f.schema == "" {
		options, query = nil, "SELECT count(*) FROM anymq_stores"
	}
	tx, err := db.BeginTx(ctx, options)
	if err != nil {
		return err
	}
	return tx.QueryRowContext(ctx, query).Scan(new(string))
}

// snapshotRows measures each database alone, before and after five minutes under an
// open snapshot. To save time, they spend those minutes under load together.
func snapshotRows(ctx context.Context, o options) (rows [][]string, err error) {
	var flows []*flow
	for _, database := range o.databases {
		r, err := newRig(ctx, database, contenders[database][0], false)
		if err != nil {
			return nil, err
		}
		defer r.close()
		flows = append(flows, &flow{rig: r})
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	group, ctx := errgroup.WithContext(ctx)
	for _, f := range flows {
		group.Go(func() error { return f.consume(ctx, func([]byte) { f.handled.Add(1) }) })
	}
	group.Go(func() (err error) {
		defer stop()
		rows, err = underSnapshots(ctx, o, flows)
		return err
	})
	err = group.Wait()
	return rows, err
}

func underSnapshots(ctx context.Context, o options, flows []*flow) (rows [][]string, err error) {
	before := make([]pace, len(flows))
	for i, f := range flows {
		if before[i], err = f.measure(ctx, o.size); err != nil {
			return nil, err
		}
	}
	var load errgroup.Group
	for _, f := range flows {
		load.Go(func() error {
			if err := f.holdSnapshot(ctx); err != nil {
				return err
			}
			return f.run(ctx, scaled(5*time.Minute, o.size))
		})
	}
	if err := load.Wait(); err != nil {
		return nil, err
	}
	for i, f := range flows {
		after, err := f.measure(ctx, o.size)
		if err != nil {
			return nil, err
		}
		rows = append(rows, steadinessRow(o, o.databases[i], "sending and consuming, five minutes into a snapshot (msg/s)", after, "before it", before[i]))
	}
	return rows, nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/anymq-go/anymq/bench/internal/contender"
	"github.com/anymq-go/anymq/bench/internal/meter"
	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

const (
	idleQueues = 500
	// idleSettling lets the sockets that subscribing opened be closed.
	idleSettling = 10 * time.Second
	// idleSpan covers the slowest of the driver's periodic work.
	idleSpan   = 30 * time.Second
	idleProbes = 200
	probeGap   = 50 * time.Millisecond
)

// An idleRig is one connection that listens to many Kafka queues.
type idleRig struct {
	*options
	queues  []message.Destination
	arrived chan time.Time
	stop    context.Context // ends if a listener fails
}

// measureIdle returns a table of what idle queues cost a connection.
func measureIdle(ctx context.Context, o *options, broker contender.Broker) (text string, err error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute+o.span(5*time.Minute))
	defer cancel()
	name := contender.NewQueueName()
	defer func() { err = errors.Join(err, broker.Remove(name)) }()
	cf, err := factory.New(factory.Config{URL: broker.URL(), Prefix: name + "."})
	if err != nil {
		return "", err
	}
	others := meter.Sockets()
	conn, err := cf.Connect(ctx)
	if err != nil {
		return "", err
	}
	listeners, stop := errgroup.WithContext(ctx)
	defer func() {
		cancel()
		err = errors.Join(err, listeners.Wait(), conn.Close())
	}()
	r := &idleRig{options: o, arrived: make(chan time.Time, 1), stop: stop}
	r.subscribe(conn, listeners)
	if err := r.sleep(idleSettling); err != nil {
		return "", err
	}

	var sockets int
	var cost meter.Cost
	err = o.profiled("kafka-idle", func() error {
		start := meter.Now()
		for began := time.Now(); time.Since(began) < o.span(idleSpan); {
			if err := r.sleep(o.span(time.Second)); err != nil {
				return err
			}
			sockets = max(sockets, meter.Sockets()-others)
		}
		cost = start.Per(1)
		return nil
	})
	if err != nil {
		return "", err
	}
	took, err := r.probe(cf)
	if err != nil {
		return "", err
	}
	judged := func(title string, got, bound float64) []string {
		if got == 0 { // only Linux tells
			got = math.NaN()
		}
		o.targets.AtMost(title, got, bound)
		return []string{title, figure(got)}
	}
	return table([]string{commas(len(r.queues)) + " idle Kafka queues", "measured"}, [][]string{
		judged("sockets", float64(sockets), idleSocketsTarget),
		judged("requests a second", cost.Writes/cost.Time*1e6, idleRequestsTarget),
		judged("share of a core (%)", cost.CPU/cost.Time*100, idleCPUTarget),
		{"a queue's first message, median (µs)", figure(quantile(took, 0.5))},
		{"a queue's first message, p90 (µs)", figure(quantile(took, 0.9))},
	}), nil
}

// subscribe opens the queues a few at a time, since the broker must create each.
func (r *idleRig) subscribe(conn *factory.Connection, listeners *errgroup.Group) {
	const together = 50
	handle := func(ctx context.Context, _ *factory.Delivery) error {
		select {
		case r.arrived <- time.Now():
		case <-ctx.Done():
		}
		return nil
	}
	began := time.Now()
	var ready sync.WaitGroup
	for i := range r.count(idleQueues) {
		queue := message.Queue(fmt.Sprintf("q%d", i))
		r.queues = append(r.queues, queue)
		ready.Add(1)
		subscribed := sync.OnceFunc(ready.Done)
		listeners.Go(func() error {
			defer subscribed()
			return conn.Listen(r.stop, queue, handle, factory.OnReady(subscribed))
		})
		if len(r.queues)%together == 0 {
			ready.Wait()
		}
	}
	ready.Wait()
	fmt.Fprintf(r.progress, "%d queues opened in %.1f s\n", len(r.queues), time.Since(began).Seconds())
}

func (r *idleRig) sleep(d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-r.stop.Done():
		return r.stop.Err()
	}
}

// probe sends one message to each of some queues from another connection, and
// times it from the call of Send to that of the handler.
func (r *idleRig) probe(cf *factory.ConnectionFactory) (took []float64, err error) {
	conn, err := cf.Connect(r.stop)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, conn.Close()) }()
	sess, err := conn.Session(factory.AutoAck)
	if err != nil {
		return nil, err
	}
	body := randomBody(bodySize)
	for _, queue := range r.queues[:r.count(idleProbes)] {
		producer, err := sess.Producer(r.stop, queue)
		if err != nil {
			return nil, err
		}
		if err := r.sleep(probeGap); err != nil {
			return nil, err
		}
		sent := time.Now()
		if _, err := producer.Send(r.stop, message.NewBytes(body)); err != nil {
			return nil, err
		}
		select {
		case at := <-r.arrived:
			took = append(took, meter.Micros(at.Sub(sent)))
		case <-r.stop.Done():
			return nil, fmt.Errorf("the message to %v did not come: %w", queue, r.stop.Err())
		}
	}
	return took, nil
}

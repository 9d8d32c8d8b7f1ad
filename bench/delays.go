package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anymq-go/anymq/bench/internal/contender"
	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

const (
	burstMessages = 20_000
	// burstLead leaves time to send the burst.
	burstLead = 10 * time.Second
	// burstPatience ends a run that is far beyond its target.
	burstPatience  = 40 * time.Second
	neighbourDelay = 150 * time.Millisecond
)

// A burstResult says how late the latest messages were.
type burstResult struct {
	last      drained // took is from the burst's due time
	neighbour time.Duration
}

// measureDelays returns a table for each broker.
func measureDelays(ctx context.Context, o *options, brokers map[string]contender.Broker) (tables string, err error) {
	for _, broker := range o.brokers {
		// The delayed run is first, so that a broker's warming up counts against it.
		delayed, failure := runBurst(ctx, o, brokers[broker], o.span(burstLead))
		var usual burstResult
		if failure == nil {
			usual, failure = runBurst(ctx, o, brokers[broker], 0)
		}
		if failure != nil {
			err = errors.Join(err, fmt.Errorf("%s: %w", broker, failure))
			continue
		}
		late, title := delayed.last, brokerTitles[broker]
		o.targets.AtMost(title+": a burst's lateness, of the undelayed time", ifWhole(late.took.Seconds()/usual.last.took.Seconds(), late, usual.last), 3)
		o.targets.AtMost(title+": its neighbour's lateness, s", delayed.neighbour.Seconds(), 1)
		tables += table([]string{title, "measured"}, [][]string{{
			"the last of " + commas(late.goal) + " messages that are due at once",
			fmt.Sprintf("%s s late%s; undelayed, they take %s s%s", figure(late.took.Seconds()), late.shortfall(), figure(usual.last.took.Seconds()), usual.last.shortfall()),
		}, {
			fmt.Sprintf("a delay of %d ms on another queue meanwhile", neighbourDelay.Milliseconds()),
			"at most " + figure(delayed.neighbour.Seconds()) + " s late",
		}})
	}
	return tables, err
}

// A burstRig has a burst's queue and its neighbour, each with a connection that sends and one that listens.
type burstRig struct {
	factory *factory.ConnectionFactory
	conns   []*factory.Connection
	running sync.WaitGroup
	ctx     context.Context // its cause is the first failure
	fail    context.CancelCauseFunc
}

// runBurst sends messages that are all due after lead, under a prefix that has no delay queues yet.
func runBurst(ctx context.Context, o *options, broker contender.Broker, lead time.Duration) (result burstResult, err error) {
	url, prefix := "memory://", contender.NewQueueName()
	if broker != nil {
		url = broker.URL()
		defer func() { err = errors.Join(err, broker.Remove(prefix+"."+contender.MainQueue)) }()
	}
	r := &burstRig{}
	if r.factory, err = factory.New(contender.Prefixed(url, prefix, factory.DestinationConfig{})); err != nil {
		return result, err
	}
	r.ctx, r.fail = context.WithCancelCause(ctx)
	defer func() { err = errors.Join(err, r.close()) }()

	n := o.count(burstMessages)
	arrived, all := make(chan time.Time, 1), newTally(n, 1, bodySize, func() {})
	all.done = sync.OnceFunc(func() { arrived <- time.Now() })
	producer, err := r.open(mainQueue, func(d *factory.Delivery) { all.add([]byte(d.RawBody()[:numberSize]), d.Len()) })
	if err != nil {
		return result, err
	}
	stopNeighbour := func() time.Duration { return 0 }
	if lead > 0 {
		if stopNeighbour, err = r.startNeighbour(); err != nil {
			return result, err
		}
	}

	due, next := time.Now().Add(lead), numbered(n, bodySize)
	for body := next(); body != nil; body = next() {
		msg := message.NewBytes(body)
		msg.Delay = max(time.Until(due), 0)
		if _, err := producer.SendAsync(r.ctx, msg); err != nil {
			return result, err
		}
	}
	if err := producer.Flush(r.ctx); err != nil {
		return result, err
	}
	end := due.Add(burstPatience)
	select {
	case end = <-arrived:
	case <-time.After(time.Until(end)):
	case <-r.ctx.Done():
	}
	count, err := all.progress()
	return burstResult{drained{count, n, end.Sub(due)}, stopNeighbour()}, errors.Join(err, context.Cause(r.ctx))
}

// startNeighbour sends one short delay after another to the other queue. stop returns how late the latest was.
func (r *burstRig) startNeighbour() (stop func() time.Duration, _ error) {
	arrived := make(chan time.Duration, 1)
	producer, err := r.open(message.Queue(contender.OtherQueue), func(d *factory.Delivery) { arrived <- time.Since(d.ReadyAt) })
	if err != nil {
		return nil, err
	}
	trip := func() time.Duration {
		msg := message.NewBytes(filler)
		msg.Delay = neighbourDelay
		if _, err := producer.Send(r.ctx, msg); err != nil {
			r.fail(err)
		}
		select {
		case late := <-arrived:
			return late
		case <-time.After(burstPatience):
		case <-r.ctx.Done():
		}
		return burstPatience
	}
	trip() // which makes what its delay needs
	var stopped atomic.Bool
	worst := make(chan time.Duration, 1)
	r.running.Go(func() {
		late := trip()
		for !stopped.Load() && r.ctx.Err() == nil {
			late = max(late, trip())
		}
		worst <- late
	})
	return func() time.Duration {
		stopped.Store(true)
		return <-worst
	}, nil
}

// open listens to a queue, and returns a producer for it on another connection. A message that is early fails the run.
func (r *burstRig) open(queue message.Destination, handle func(*factory.Delivery)) (*factory.Producer, error) {
	for range 2 {
		conn, err := r.factory.Connect(r.ctx)
		if err != nil {
			return nil, err
		}
		r.conns = append(r.conns, conn)
	}
	listener, sender := r.conns[len(r.conns)-2], r.conns[len(r.conns)-1]
	subscribing, subscribed := context.WithCancel(r.ctx)
	defer subscribed()
	r.running.Go(func() {
		r.fail(listener.Listen(r.ctx, queue, func(_ context.Context, d *factory.Delivery) error {
			if early := time.Until(d.ReadyAt); early > 0 {
				r.fail(fmt.Errorf("a message came %v early", early))
			}
			handle(d)
			return nil
		}, factory.OnReady(subscribed)))
	})
	<-subscribing.Done()
	session, err := sender.Session(factory.AutoAck)
	if err != nil || r.ctx.Err() != nil {
		return nil, errors.Join(err, context.Cause(r.ctx))
	}
	return session.Producer(r.ctx, queue)
}

func (r *burstRig) close() (err error) {
	r.fail(nil)
	r.running.Wait()
	for _, conn := range r.conns {
		err = errors.Join(err, conn.Close())
	}
	return err
}

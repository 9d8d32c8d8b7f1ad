package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anymq-go/anymq/bench/internal/contender"
	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

const (
	// poolPatience ends a run that has stalled, which then misses its target.
	poolPatience = 30 * time.Second
	// joinTime lets a broker share its partitions out before anything is sent.
	joinTime    = 3 * time.Second
	failingType = "failing"
)

var (
	filler     = randomBody(bodySize)
	errFailing = errors.New("this message always fails")
)

func failingMessage() *message.Message {
	msg := message.NewBytes(filler)
	msg.Type = failingType
	return msg
}

// A poolRig makes the pools of one work on one broker.
type poolRig struct {
	*options
	broker contender.Broker // nil for memory
	name   string
}

// A pool is a sender and some workers on a new queue. The workers are stopped, except during work.
type pool struct {
	producer *factory.Producer
	workers  []*poolWorker
	arrived  atomic.Pointer[tally]
	failures atomic.Int64
	profiled func(func() error) error

	listening context.Context // its cause is a worker's failure
	fail      context.CancelCauseFunc
	latest    sync.Map // each group's last number
}

type poolWorker struct {
	conn    *factory.Connection
	handled atomic.Int64
}

// drained says how far the workers got, and in what time.
type drained struct {
	count, goal int
	took        time.Duration
}

func (d drained) whole() bool   { return d.count >= d.goal }
func (d drained) rate() float64 { return float64(d.count) / d.took.Seconds() }

// ifWhole returns infinity for a figure that comes from a run which was stopped.
func ifWhole(figure float64, runs ...drained) float64 {
	for _, run := range runs {
		if !run.whole() {
			return math.Inf(1)
		}
	}
	return figure
}

func (d drained) shortfall() string {
	if d.whole() {
		return ""
	}
	return fmt.Sprintf(" (stopped at %s of %s)", commas(d.count), commas(d.goal))
}

// run gives use a pool, and then removes it from the broker.
func (r poolRig) run(ctx context.Context, name string, settings factory.DestinationConfig, workers, concurrency int, use func(*pool) (drained, error)) (_ drained, err error) {
	url, prefix := "memory://", contender.NewQueueName()
	if r.broker != nil {
		url = r.broker.URL()
		defer func() { err = errors.Join(err, r.broker.Remove(prefix+"."+contender.MainQueue)) }()
	}
	cf, err := factory.New(contender.Prefixed(url, prefix, settings))
	if err != nil {
		return drained{}, err
	}
	var reported sync.Map
	connect := func() (*factory.Connection, error) {
		return cf.Connect(ctx, factory.Logger(slog.New(slog.DiscardHandler)), factory.OnEvent(func(event factory.Event) {
			if _, again := reported.LoadOrStore(event.Kind, true); !again {
				fmt.Fprintf(r.progress, "  %s-%s: %v\n", r.name, name, event)
			}
		}))
	}
	sender, err := connect()
	if err != nil {
		return drained{}, err
	}
	p := &pool{profiled: func(work func() error) error { return r.profiled(r.name+"-"+name, work) }}
	p.listening, p.fail = context.WithCancelCause(ctx)
	var running sync.WaitGroup
	defer func() {
		p.fail(nil)
		running.Wait()
		for _, w := range p.workers {
			// Retries may still be on their way back to the broker. An event says so, and the figure stands.
			if closing := w.conn.Close(); !errors.Is(closing, factory.ErrOutcomeUnknown) {
				err = errors.Join(err, closing)
			}
		}
		// Only anymq knows what a queue's partitions are on the broker.
		cleanup, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
		defer cancel()
		err = errors.Join(err, sender.Delete(cleanup, mainQueue), sender.Close())
	}()

	session, err := sender.Session(factory.AutoAck)
	if err == nil {
		p.producer, err = session.Producer(ctx, mainQueue)
	}
	if err != nil {
		return drained{}, err
	}
	for range workers {
		w := &poolWorker{}
		if w.conn, err = connect(); err != nil {
			return drained{}, err
		}
		p.workers = append(p.workers, w)
		if err := p.listen(&running, w, concurrency); err != nil {
			return drained{}, err
		}
	}
	if workers > 1 && r.broker != nil {
		sleep(p.listening, joinTime)
	}
	return use(p)
}

func sleep(ctx context.Context, d time.Duration) {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// listen returns once the worker has subscribed.
func (p *pool) listen(running *sync.WaitGroup, w *poolWorker, concurrency int) error {
	if err := w.conn.Stop(p.listening); err != nil {
		return err
	}
	subscribing, subscribed := context.WithCancel(p.listening)
	defer subscribed()
	running.Go(func() {
		handle := func(ctx context.Context, d *factory.Delivery) error { return p.handle(ctx, w, d) }
		p.fail(w.conn.Listen(p.listening, mainQueue, handle, factory.Concurrency(concurrency), factory.OnReady(subscribed)))
	})
	<-subscribing.Done()
	return context.Cause(p.listening)
}

func (p *pool) handle(ctx context.Context, w *poolWorker, d *factory.Delivery) error {
	switch {
	case d.Type == failingType:
		p.failures.Add(1)
		return errFailing
	case d.GroupID == slowGroup:
		sleep(ctx, time.Second)
		return nil
	}
	w.handled.Add(1)
	number := p.arrived.Load().add([]byte(d.RawBody()[:numberSize]), d.Len())
	if d.GroupID != "" && number >= 0 {
		if before, ok := p.latest.Swap(d.GroupID, number); ok && before.(int) > number {
			p.fail(fmt.Errorf("in group %s, message %d came after %d", d.GroupID, number, before))
		}
	}
	return nil
}

func (p *pool) send(ctx context.Context, n int, build func(i int) []*message.Message) error {
	ctx, cancel := context.WithTimeout(ctx, 5*poolPatience)
	defer cancel()
	for i := range n {
		for _, msg := range build(i) {
			if _, err := p.producer.SendAsync(ctx, msg); err != nil {
				return err
			}
		}
	}
	return p.producer.Flush(ctx)
}

// prepareDelays has the broker make what delayed messages need, which a service pays for only once.
func (p *pool) prepareDelays(ctx context.Context) error {
	msg := failingMessage()
	msg.Delay = time.Hour
	return p.send(ctx, 1, func(int) []*message.Message { return []*message.Message{msg} })
}

// drain sends what mix makes of each of n numbered messages, and then times the workers until they have handled goal of those.
func (p *pool) drain(ctx context.Context, n, goal int, mix func(i int, msg *message.Message) []*message.Message) (drained, error) {
	next, arrived := numbered(n, bodySize), newTally(n, 1, bodySize, func() {})
	p.arrived.Store(arrived)
	if err := p.send(ctx, n, func(i int) []*message.Message { return mix(i, message.NewBytes(next())) }); err != nil {
		return drained{}, err
	}
	var wrong error
	result, err := p.work(ctx, goal, poolPatience, func() (count int) {
		count, wrong = arrived.progress()
		return count
	})
	return result, errors.Join(err, wrong)
}

// work starts the workers, and stops them when count reaches goal or patience runs out.
func (p *pool) work(ctx context.Context, goal int, patience time.Duration, count func() int) (drained, error) {
	result := drained{goal: goal}
	err := p.profiled(func() error {
		start := time.Now()
		for _, w := range p.workers {
			if err := w.conn.Start(); err != nil {
				return err
			}
		}
		for !result.whole() && result.took < patience && p.listening.Err() == nil {
			time.Sleep(2 * time.Millisecond)
			result.count, result.took = count(), time.Since(start)
		}
		return context.Cause(p.listening)
	})
	for _, w := range p.workers {
		err = errors.Join(err, w.conn.Stop(ctx))
	}
	return result, err
}

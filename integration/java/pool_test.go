package java_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

// A ledger is what a pool of workers has done with Java's orders.
type ledger struct {
	mu       sync.Mutex
	attempts map[string][]int // the delivery counts, by the order's text
	done     map[string]int
	workers  map[int]bool
}

func (l *ledger) read(look func() bool) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return look()
}

// poolOfWorkers runs three workers with default settings behind a Java sender. One is slow, and one
// leaves halfway. Every fifth order fails once, and every twentieth can never be handled.
func poolOfWorkers(e *env) {
	const orders, workers = 60, 3
	conn, queue := e.open()
	results, exceptions := e.create(conn, message.Queue(newName())), e.create(conn, message.Queue(queue.Name()+".exceptions"))
	book := &ledger{attempts: map[string][]int{}, done: map[string]int{}, workers: map[int]bool{}}

	handle := func(ctx context.Context, worker int, d *factory.Delivery) error {
		text, err := d.Text()
		n, _ := strconv.Atoi(text)
		e.equal("an order", []any{err, d.Properties}, []any{nil, goValues})
		if worker == 0 {
			time.Sleep(200 * time.Millisecond)
		}
		book.mu.Lock()
		book.attempts[text], book.workers[worker] = append(book.attempts[text], d.DeliveryCount), true
		book.mu.Unlock()
		switch {
		case n%20 == 0:
			return factory.Permanent(errors.New("no such customer"))
		case n%5 == 0 && d.DeliveryCount == 1:
			return errors.New("no stock")
		}
		if _, err = d.Session().Send(ctx, results, with(message.NewText("héllo"), func(m *message.Message) { m.Properties = d.Properties })); err == nil {
			book.mu.Lock()
			defer book.mu.Unlock()
			book.done[text]++
		}
		return err
	}
	var stops []func()
	var ready sync.WaitGroup
	for worker := range workers {
		own := e.connect(factory.Config{Defaults: e.settings()})
		ready.Add(1)
		stops = append(stops, e.background(func(ctx context.Context) error {
			listening := sync.OnceFunc(ready.Done)
			defer listening()
			err := own.Listen(ctx, queue, func(ctx context.Context, d *factory.Delivery) error { return handle(ctx, worker, d) }, factory.OnReady(listening))
			return errors.Join(err, own.Close())
		}))
	}
	stops[workers-1] = sync.OnceFunc(stops[workers-1])
	for _, stop := range stops {
		defer stop()
	}
	ready.Wait()

	wantAttempts, wantDone := map[string][]int{}, map[string]int{}
	for n := 1; n <= orders; n++ {
		text := strconv.Itoa(n)
		e.java(command{Op: "send", Name: queue.Name(), Message: &note{Kind: "text", Text: text, Properties: javaValues}})
		if wantAttempts[text] = []int{1}; n%20 != 0 {
			if wantDone[text] = 1; n%5 == 0 {
				wantAttempts[text] = []int{1, 2}
			}
		}
		if n == orders/2 {
			// RabbitMQ counts a message that is on its way to a consumer which stops as delivered.
			e.eventually("each order's first attempt", func() bool { return book.read(func() bool { return len(book.attempts) == n }) })
			stops[workers-1]()
		}
	}
	e.eventually("every order's end", func() bool {
		stats, err := conn.Inspect(e.ctx, exceptions)
		return err == nil && stats.Ready == orders/20 && book.read(func() bool { return len(book.done) == len(wantDone) })
	})
	book.read(func() bool {
		e.equal("the orders that are done", book.done, wantDone)
		e.equal("the attempts", fmt.Sprint(book.attempts), fmt.Sprint(wantAttempts))
		if len(book.workers) < 2 {
			e.Errorf("only the workers %v had orders", slices.Collect(maps.Keys(book.workers)))
		}
		return true
	})
	var dead []string
	for m, err := range conn.Browse(e.ctx, exceptions) {
		e.ok(err)
		dead = append(dead, e.text(m)+": "+m.Origin.Cause)
	}
	e.equal("the exception queue", slices.Sorted(slices.Values(dead)), []string{"20: no such customer", "40: no such customer", "60: no such customer"})
	e.readByJava(results, false)
}

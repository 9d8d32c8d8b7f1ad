package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

// serveBatches starts ListenBatch, and returns once it is ready.
func (e *env) serveBatches(conn *factory.Connection, from message.Destination, handler factory.BatchHandler, options ...factory.BatchOption) *listener {
	e.Helper()
	return e.startListener(func(ctx context.Context, onReady factory.ListenOption) error {
		return conn.ListenBatch(ctx, from, handler, append(slices.Clip(options), onReady)...)
	})
}

// fullBatches has a listener wait for n messages, however slow the broker is.
func fullBatches(n int, more ...factory.BatchOption) []factory.BatchOption {
	return append(more, factory.BatchSize(n), factory.BatchWait(time.Hour))
}

// reporting tells calls of each batch that handler gets.
func reporting(calls chan<- string, handler factory.BatchHandler) factory.BatchHandler {
	return func(ctx context.Context, batch []*factory.Delivery) error {
		calls <- strings.Join(textsOf(batch), " ")
		if handler == nil {
			return nil
		}
		return handler(ctx, batch)
	}
}

func (e *env) expectBatches(calls <-chan string, want ...string) {
	e.Helper()
	for _, texts := range want {
		equal(e, "the batch", await(e, fmt.Sprintf("the batch %q", texts), calls), texts)
	}
}

var batchCases = []testCase{
	{"batch/size", "a batch waits until it is full, even of live messages and with idle handlers beside it", func(e *env) {
		queue := e.queue()
		conn, calls := e.connect(), make(chan string, 16)
		l := e.serveBatches(conn, queue, reporting(calls, nil), fullBatches(3, factory.Concurrency(4), factory.Prefetch(2))...)
		e.send(queue, "a", "b", "c")
		e.expectBatches(calls, "a b c")
		e.send(queue, "d", "e", "f", "g")
		e.expectBatches(calls, "d e f")
		stillWaiting(e, "a batch of one", calls)
		l.stop()
		e.ok(conn.Close())
		e.noAttemptSpent(e.expectLeft(queue, "g")[0])
	}},
	{"batch/wait", "a batch that does not fill starts after BatchWait", func(e *env) {
		queue := e.queue()
		calls := make(chan string, 16)
		e.serveBatches(e.connect(), queue, reporting(calls, nil), factory.BatchWait(e.options.Quiet))
		e.sender()
		sent := time.Now()
		e.send(queue, "a")
		e.expectBatches(calls, "a")
		e.check(time.Since(sent) >= e.options.Quiet, "the batch started after %v of %v", time.Since(sent), e.options.Quiet)
	}},
	{"batch/single-failures", "a handler fails single messages, and nil acknowledges the rest, except a retried one's group", func(e *env) {
		queue := e.queue()
		for _, text := range []string{"a1", "b1", "a2", "b2", "a3"} {
			m := grouped("group", text)
			if text[0] == 'b' {
				m.GroupID = ""
			}
			e.sendMessage(queue, m)
		}
		conn, calls := e.connect(), make(chan []*factory.Delivery, 1)
		l := e.serveBatches(conn, queue, func(ctx context.Context, batch []*factory.Delivery) (err error) {
			for _, d := range batch {
				switch textOf(d.Message) {
				case "a2":
					err = errors.Join(err, d.Nack(ctx, errHandling))
				case "b1":
					err = errors.Join(err, d.Reject(ctx, errHandling))
				}
			}
			calls <- batch
			return err
		}, fullBatches(5)...)
		await(e, "the batch", calls)
		l.stop()
		e.ok(conn.Close())
		c := e.open(factory.AutoAck, queue)
		e.attempt(2, e.expect(c, "a2")...)
		e.expectOnly(c, "a3")
		e.expectLeft(exceptionsOf(queue), "b1")
	}},
	{"batch/guilty", "when batches keep failing, only the guilty messages spend retries, and the rest are handled once, in order", func(e *env) {
		for _, options := range [][]factory.BatchOption{nil, {factory.InTransaction()}} {
			in, out := e.queue(maxRetries(1)), e.queue()
			texts := numbered("m", 24)
			texts[3], texts[11], texts[12] = "fails", "panics", "permanent"
			e.sendMany(in, len(texts), func(i int) *message.Message { return grouped("group", texts[i]) })
			conn, handled := e.connect(), make(chan string, 2*len(texts))
			l := e.serveBatches(conn, in, func(ctx context.Context, batch []*factory.Delivery) error {
				got := textsOf(batch)
				if options != nil {
					for _, d := range batch {
						if _, err := d.Send(ctx, out, grouped("group", textOf(d.Message))); err != nil {
							return err
						}
					}
				}
				switch {
				case slices.Contains(got, "permanent"):
					return factory.Permanent(errHandling)
				case slices.Contains(got, "panics"):
					panic("out of range")
				case slices.Contains(got, "fails"):
					return errHandling
				}
				for _, text := range got {
					handled <- text
				}
				return nil
			}, append(options, factory.BatchSize(10), factory.BatchWait(e.options.Quiet/10), factory.Concurrency(2))...)
			innocent := slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return text[0] != 'm' })
			e.expectBatches(handled, innocent...)
			causes := map[string]string{}
			for _, d := range e.gatherDeliveries(exceptionsOf(in), 3) {
				causes[textOf(d.Message)] = fmt.Sprint(e.origin(d).Reason, " ", d.Origin.Attempts, " ", d.Origin.Cause)
			}
			l.stop()
			equal(e, "the number of messages that were handled twice", len(handled), 0)
			e.mentions(causes["fails"], "MAX_RETRY_EXCEEDED 2", errHandling.Error())
			e.mentions(causes["panics"], "MAX_RETRY_EXCEEDED 2", "out of range")
			e.mentions(causes["permanent"], "REJECTED 1", errHandling.Error())
			if options != nil {
				e.sameOrder("the output", e.browse(conn, out), innocent)
			}
			e.sameOrder("what is left", e.browse(conn, in), nil)
		}
	}},
	{"batch/stop", "a stopping listener lets its batch finish, and one that outlasts Grace spends no retry", func(e *env) {
		for _, outlasts := range []bool{false, true} {
			queue := e.queue(maxRetries(0))
			e.send(queue, "a", "b", "c")
			conn, calls, finish := e.connect(), make(chan string, 16), make(chan struct{})
			grace := time.Hour
			if outlasts {
				grace = 0
			}
			l := e.serveBatches(conn, queue, reporting(calls, func(ctx context.Context, _ []*factory.Delivery) error {
				select {
				case <-finish:
				case <-ctx.Done():
				}
				return ctx.Err()
			}), fullBatches(2, factory.Grace(grace))...)
			e.expectBatches(calls, "a b")
			l.cancel()
			left := []string{"a", "b", "c"}
			if !outlasts {
				close(finish)
				left = left[2:]
			}
			e.ok(l.wait())
			e.ok(conn.Close())
			e.expectLeft(queue, left...)
		}
	}},
	{"batch/bad-arguments", "ListenBatch returns at once with an error that names the option", func(e *env) {
		queue, conn := e.queue(), e.connect()
		var called atomic.Bool
		handler := func(context.Context, []*factory.Delivery) error { called.Store(true); return nil }
		e.is(conn.ListenBatch(e.ctx(), queue, nil), factory.ErrInvalidConfig)
		e.refused(conn.ListenBatch(e.ctx(), queue, handler, factory.BatchSize(0)), "BatchSize")
		e.refused(conn.ListenBatch(e.ctx(), queue, handler, factory.BatchWait(-1)), "BatchWait")
		e.refused(conn.ListenBatch(e.ctx(), queue, handler, factory.Selector("a = = 1")), "selector")
		e.check(!called.Load(), "the handler was called")
	}},
}

package conformance

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

var connectionCases = []testCase{
	{"CON-1", "unlike in JMS, a new connection is started", func(e *env) {
		queue := e.queue()
		c := e.open(factory.AutoAck, queue)
		e.ok(c.conn.Ping(e.ctx()))
		e.send(queue, "a")
		e.next(c, "a")
	}},
	{"CON-2", "a connection sends whether started or stopped", func(e *env) {
		queue := e.queue()
		conn := e.connect()
		session := e.session(conn, factory.AutoAck)
		e.sendOn(session, queue, "started")
		e.ok(conn.Stop(e.ctx()))
		e.sendOn(session, queue, "stopped")
		e.expectLeft(queue, "started", "stopped")
	}},
	{"CON-3", "while stopped, handlers idle and receives time out; Start resumes both", func(e *env) {
		received, handled := e.queue(), e.queue()
		c := e.open(factory.AutoAck, received)
		l := e.listen(c.conn, handled)
		e.ok(c.conn.Stop(e.ctx()))
		e.send(received, "a", "b")
		e.send(handled, "c")
		e.expectSilence(c)
		l.expectIdle()
		e.ok(c.conn.Start())
		e.expectOnly(c, "a", "b")
		l.accept("c")
	}},
	{"CON-4", "Start, Stop and Close can be repeated", func(e *env) {
		queue := e.queue()
		c := e.open(factory.AutoAck, queue)
		e.ok(errors.Join(c.conn.Start(), c.conn.Start(), c.conn.Stop(e.ctx()), c.conn.Stop(e.ctx()), c.conn.Start()))
		e.send(queue, "a")
		e.next(c, "a")
		producer := e.producer(c.session, queue)
		for _, closeIt := range []func() error{producer.Close, c.Close, c.session.Close, c.conn.Close} {
			e.ok(closeIt())
			e.ok(closeIt())
		}
	}},
	{"CON-5", "Stop and Shutdown wait for running handlers, which can still send and commit", func(e *env) {
		in, out := e.queue(), e.queue()
		e.send(in, "a", "b", "c")
		conn := e.connect()
		l := e.listen(conn, in, factory.InTransaction())
		h := l.next("a")
		e.is(conn.Stop(e.within(e.options.Quiet)), context.DeadlineExceeded)
		stop := e.spawn(func() error { return conn.Stop(e.ctx()) })
		stillWaiting(e, "the end of Stop", stop)
		h.send(out, "from a")
		h.finish(nil)
		e.ok(await(e, "Stop", stop))

		e.ok(conn.Start())
		h = l.next("b")
		shutdown := e.beginShutdown(conn)
		stillWaiting(e, "the end of Shutdown", shutdown)
		h.send(out, "from b")
		h.finish(nil)
		e.ok(await(e, "Shutdown", shutdown))
		e.ok(l.wait())
		e.expectLeft(in, "c")
		e.sameSet("the handlers' output", e.gather(2, e.open(factory.AutoAck, out)), []string{"from a", "from b"})
	}},
	{"CON-6", "Stop, Shutdown and Close never hang when the connection's own handler calls them", func(e *env) {
		queue := e.queue()
		e.send(queue, "a")
		conn := e.connect()
		l := e.listen(conn, queue)
		h := l.next("a")
		for _, call := range []func(context.Context) error{conn.Stop, conn.Shutdown} {
			if err := h.do(call); err != nil {
				e.is(err, factory.ErrInvalidState)
			}
		}
		e.ok(h.do(func(context.Context) error { return conn.Close() }))
		h.finish(errHandling)
		if err := l.wait(); err != nil {
			e.is(err, factory.ErrClosed)
		}
		e.expectLeft(queue, "a")
	}},
	{"CON-7", "Close ends blocked receives and closes all that the connection made", func(e *env) {
		queue := e.queue()
		c := e.open(factory.ClientAck, queue)
		producer := e.producer(c.session, queue)
		blocked := e.blockedReceive(c)
		e.ok(c.conn.Close())
		e.is(await(e, "the receive to end", blocked), factory.ErrClosed)

		ctx, m := e.ctx(), message.NewText("late")
		e.allClosed(map[string]error{
			"Session":        errorOf(c.conn.Session(factory.AutoAck)),
			"Session.Send":   errorOf(c.session.Send(ctx, queue, m)),
			"Producer.Send":  errorOf(producer.Send(ctx, m)),
			"Receive":        errorOf(c.Receive(ctx)),
			"Browse":         browseError(ctx, c.conn, queue),
			"Listen":         c.conn.Listen(ctx, queue, func(context.Context, *factory.Delivery) error { return nil }),
			"Request":        errorOf(c.conn.Request(ctx, queue, m)),
			"TemporaryQueue": errorOf(c.conn.TemporaryQueue(ctx)),
			"Inspect":        errorOf(c.conn.Inspect(ctx, queue)),
			"Purge":          errorOf(c.conn.Purge(ctx, queue)),
			"Delete":         c.conn.Delete(ctx, queue),
			"Ping":           c.conn.Ping(ctx),
			"Start":          c.conn.Start(),
		})
		e.expectLeft(queue)
	}},
	{"CON-8", "unlike in JMS, the client id comes from the configuration, and is fixed once a factory is made", func(e *env) {
		topic := e.topic()
		durable := e.durable(topic, e.id, "audit")
		cf := e.factory(clientID(e.id))
		changed := cf.Config()
		changed.ClientID = "another"
		equal(e, "the factory's client id", cf.Config().ClientID, e.id)
		e.ok(e.openOn(e.connectWith(cf), factory.AutoAck, topic, durable).conn.Close())
		e.send(topic, "a")
		e.expectOnly(e.openOn(e.connect(clientID(e.id)), factory.AutoAck, topic, durable), "a")
	}},
	{"CON-9", "unlike in JMS, a clash of client ids shows as ErrInUse on the durable subscription, and loses nothing", func(e *env) {
		topic := e.topic()
		durable := e.durable(topic, e.id, "audit")
		first := e.openOn(e.connect(clientID(e.id)), factory.AutoAck, topic, durable)
		second := e.connect(clientID(e.id))
		e.send(topic, "a", "b")
		e.is(e.tryOpen(second, topic, durable), factory.ErrInUse)
		e.next(first, "a")
		e.ok(first.conn.Close())
		e.expectOnly(e.openOn(second, factory.AutoAck, topic, durable), "b")
	}},
	{"CON-10", "OnEvent is called for one event at a time, and not for what a call reports", func(e *env) {
		queues := []message.Destination{e.queue(), e.queue()}
		var inside atomic.Int32
		var overlapped atomic.Bool
		events := make(chan factory.Event, 100)
		conn := e.connectWith(e.factory(), factory.OnEvent(func(event factory.Event) {
			if inside.Add(1) > 1 {
				overlapped.Store(true)
			}
			time.Sleep(2 * time.Millisecond) // room for another call to overlap
			inside.Add(-1)
			select {
			case events <- event:
			default:
			}
		}))
		e.refused(e.tryOpen(conn, queues[0], factory.Selector("a = = 1")))
		e.refused(errorOf(e.session(conn, factory.AutoAck).Send(e.ctx(), message.Destination{}, message.NewText("a"))))

		var clients []client
		for _, queue := range queues {
			for range 3 {
				e.sendExpired(queue, "expired")
			}
			e.send(queue, "live")
			clients = append(clients, e.openOn(conn, factory.AutoAck, queue))
		}
		e.sameSet("the messages", e.gather(2, clients...), []string{"live", "live"})
		for range 6 {
			equal(e, "the event's kind", await(e, "an event", events).Kind, factory.Moved)
		}
		e.check(!overlapped.Load(), "two calls of OnEvent overlapped")
	}},
	{"stop/others-take-over", "a stopped connection keeps no message from the others", func(e *env) {
		queue := e.queue()
		texts := numbered("m", 20)
		stopped := e.open(factory.AutoAck, queue)
		e.sendAll(queue, texts)
		e.next(stopped, "m0")
		e.ok(stopped.conn.Stop(e.ctx()))
		e.expectLeft(queue, texts[1:]...)
		e.ok(stopped.conn.Start())
		e.expectOnly(stopped)
	}},
	{"stop/settling-goes-on", "a stopped connection can settle what it was given", func(e *env) {
		queue := e.queue()
		e.send(queue, "a", "b")
		c := e.open(factory.IndividualAck, queue)
		d := e.next(c, "a")
		e.ok(c.conn.Stop(e.ctx()))
		e.ok(d.Ack(e.ctx()))
		e.ok(c.conn.Close())
		e.expectLeft(queue, "b")
	}},
}

func (e *env) allClosed(results map[string]error) {
	e.Helper()
	for call, err := range results {
		if !errors.Is(err, factory.ErrClosed) || !errors.Is(err, factory.ErrInvalidState) {
			e.Errorf("%s after Close gives %v, want both ErrClosed and ErrInvalidState", call, err)
		}
	}
}

var sessionCases = []testCase{
	{"SES-1", "unlike in JMS, a session, its producers and its consumers are all safe for concurrent use", func(e *env) {
		queue := e.queue()
		c := e.open(factory.IndividualAck, queue)
		producer := e.producer(c.session, queue)
		var sent []string
		var senders []<-chan error
		for i := range 8 {
			texts := numbered(fmt.Sprintf("sender %d: ", i), 15)
			sent = append(sent, texts...)
			senders = append(senders, e.spawn(func() (err error) {
				for _, text := range texts {
					if i%2 == 0 {
						err = errors.Join(err, errorOf(producer.Send(e.ctx(), message.NewText(text))))
					} else {
						err = errors.Join(err, errorOf(c.session.Send(e.ctx(), queue, message.NewText(text))))
					}
				}
				return err
			}))
		}
		e.sameSet("the messages", e.gather(len(sent), c, c, c, c), sent)
		for _, result := range senders {
			e.ok(await(e, "a sender", result))
		}
		e.ok(c.conn.Close())
		e.expectLeft(queue)
	}},
	{"SES-2", "closing a session acknowledges nothing and rolls back its transaction", func(e *env) {
		queue, out, topic := e.queue(), e.queue(), e.topic()
		audit := e.configured(topic, "audit", "")
		e.send(queue, "a", "b")
		e.send(topic, "c")
		conn := e.connect()
		for i, mode := range []factory.AckMode{factory.ClientAck, factory.IndividualAck, factory.Transacted} {
			c := e.openOn(conn, mode, queue)
			e.attempt(i+1, e.expect(c, "a", "b")...)
			e.attempt(i+1, e.next(e.beside(c, audit), "c"))
			if mode == factory.Transacted {
				e.sendOn(c.session, out, "uncommitted")
			}
			e.ok(c.session.Close())
		}
		e.ok(conn.Close())
		e.expectLeft(queue, "a", "b")
		e.expectLeft(audit, "c")
		e.expectLeft(out)
	}},
	{"SES-3", "closing a session ends its blocked receive and closes its children, and no others", func(e *env) {
		queue := e.queue()
		c := e.open(factory.AutoAck, queue)
		producer := e.producer(c.session, queue)
		sibling := e.openOn(c.conn, factory.AutoAck, queue)
		blocked := e.blockedReceive(c)
		e.ok(c.session.Close())
		e.is(await(e, "the receive to end", blocked), factory.ErrClosed)
		e.is(errorOf(producer.Send(e.ctx(), message.NewText("late"))), factory.ErrClosed)
		e.expectOnly(sibling)
	}},
	{"SES-4", "unlike in JMS, a handler ends its own Listen through the context, and its message is still acknowledged", func(e *env) {
		queue := e.queue()
		e.send(queue, "a", "b")
		conn := e.connect()
		l := e.listen(conn, queue)
		h := l.next("a")
		e.ok(h.do(func(context.Context) error { l.cancel(); return nil }))
		h.finish(nil)
		e.ok(l.wait())
		e.ok(conn.Close())
		e.expectLeft(queue, "b")
	}},
	{"SES-5", "after Close every call of a session fails, and its messages stay readable", func(e *env) {
		queue := e.queue()
		e.send(queue, "a")
		c := e.open(factory.ClientAck, queue)
		d := e.next(c, "a")
		producer := e.producer(c.session, queue)
		transacted := e.session(c.conn, factory.Transacted)
		e.ok(errors.Join(c.session.Close(), transacted.Close()))

		ctx, m := e.ctx(), message.NewText("late")
		e.allClosed(map[string]error{
			"Send":         errorOf(c.session.Send(ctx, queue, m)),
			"Forward":      errorOf(c.session.Forward(ctx, queue, d)),
			"Producer":     errorOf(c.session.Producer(ctx, queue)),
			"Consumer":     errorOf(c.session.Consumer(ctx, queue)),
			"Recover":      c.session.Recover(ctx),
			"Commit":       transacted.Commit(ctx),
			"Rollback":     transacted.Rollback(ctx),
			"SendAsync":    errorOf(producer.SendAsync(ctx, m)),
			"ReceiveBatch": errorOf(c.ReceiveBatch(ctx, 2)),
			"Ack":          d.Ack(ctx),
			"Nack":         d.Nack(ctx, errHandling),
			"Reject":       d.Reject(ctx, errHandling),
		})
		equal(e, "the text", textOf(d.Message), "a")
		equal(e, "the property", d.Properties["colour"], any("a"))
		e.expectLeft(queue, "a")
	}},
	{"SES-6", "Session.Send needs a destination each time, and a producer keeps to its own", func(e *env) {
		bound, other := e.queue(), e.queue()
		m := message.NewText("a")
		m.Destination = other
		e.is(errorOf(e.sender().Send(e.ctx(), message.Destination{}, m)), factory.ErrInvalidDestination)
		e.is(errorOf(e.sender().Producer(e.ctx(), message.Destination{})), factory.ErrInvalidDestination)
		e.ok(errorOf(e.producer(e.sender(), bound).Send(e.ctx(), m)))
		equal(e, "Destination", e.expectLeft(bound, "a")[0].Destination, bound)
		e.expectLeft(other)
	}},
	{"SES-7", "unlike in JMS, a context times a receive out; one that times out consumes nothing", func(e *env) {
		queue := e.queue()
		c := e.open(factory.AutoAck, queue)
		e.expectSilence(c)

		// Deadlines so short that they race with the deliveries.
		texts := numbered("m", 50)
		e.sendAll(queue, texts)
		var got []*factory.Delivery
		patience := e.ctx()
		for tries := 0; len(got) < len(texts) && patience.Err() == nil; tries++ {
			ctx, cancel := context.WithTimeout(e.root, time.Microsecond<<(tries%12))
			d, err := c.Receive(ctx)
			cancel()
			if err != nil {
				e.is(err, context.DeadlineExceeded)
				continue
			}
			got = append(got, d)
		}
		e.sameOrder("the messages", textsOf(got), texts)
		e.attempt(1, got...)
	}},
	{"SES-8", "closing a consumer ends its blocked receive, and leaves its session usable", func(e *env) {
		queue := e.queue()
		c := e.open(factory.AutoAck, queue)
		blocked := e.blockedReceive(c)
		e.ok(c.Close())
		e.is(await(e, "the receive to end", blocked), factory.ErrClosed)
		e.send(queue, "a")
		e.is(errorOf(c.Receive(e.ctx())), factory.ErrClosed)
		e.expectOnly(e.beside(c, queue), "a")
	}},
	{"batch/order-and-limit", "ReceiveBatch waits for one message, keeps order, and takes no more than it is asked", func(e *env) {
		queue := e.queue()
		c := e.open(factory.ClientAck, queue)
		e.is(errorOf(c.ReceiveBatch(e.within(e.options.Quiet), 10)), context.DeadlineExceeded)
		waiting, cancel := context.WithCancel(e.ctx())
		empty := e.spawn(func() error { return errorOf(c.ReceiveBatch(waiting, 10)) })
		stillWaiting(e, "an empty batch", empty)
		cancel()
		e.is(await(e, "ReceiveBatch", empty), context.Canceled)
		e.refused(errorOf(c.ReceiveBatch(e.ctx(), 0)))
		texts := numbered("m", 205)
		e.sendAll(queue, texts)
		var got []*factory.Delivery
		batches := 0
		for ; len(got) < len(texts); batches++ {
			batch, err := c.ReceiveBatch(e.ctx(), 10)
			e.ok(err)
			e.check(len(batch) >= 1 && len(batch) <= 10, "a batch has %d messages, want 1 to 10", len(batch))
			got = append(got, batch...)
			time.Sleep(time.Millisecond) // slower than the broker, so that more are at hand
		}
		e.sameOrder("the messages", textsOf(got), texts)
		e.check(batches < len(texts), "no batch had more than one message")
		e.ok(got[0].Ack(e.ctx()))
		e.ok(c.conn.Close())
		e.expectLeft(queue)
	}},
}

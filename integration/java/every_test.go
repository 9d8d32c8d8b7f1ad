package java_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"math"
	"path/filepath"
	"strings"
	"time"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
	"github.com/anymq-go/anymq/outbox"
	"github.com/anymq-go/anymq/propagate"
	"github.com/anymq-go/anymq/queuetable"
)

// everyFormatCases run with each client.
var everyFormatCases = map[string]func(*env){
	"Go workers share Java's queue, some slow and some failing": poolOfWorkers,

	"a selector sees Java's typed properties": func(e *env) {
		conn, queue := e.open()
		e.java(command{Op: "send", Name: queue.Name(), Message: &note{Kind: "text", Text: "other", Properties: typed{"qty": "Integer:3"}}})
		e.java(command{Op: "send", Name: queue.Name(), Message: &note{Kind: "text", Text: "héllo", Properties: javaValues}})
		d := e.next(e.consumer(conn, queue, factory.Selector("qty > 1000 AND vip AND total = 12.5")))
		e.equal("the text", e.text(d.Message), "héllo")
		e.equal("the properties", d.Properties, goValues)
		e.equal("the foreign headers", d.Foreign, []message.ForeignHeader(nil))
	},

	"one Go program reads another": func(e *env) {
		conn, queue := e.open()
		bodies := []*message.Message{message.NewText("héllo"), message.NewText(""), message.NewBytes([]byte{0, 255}), message.NewBytes(nil), message.New()}
		if e.client != jmsAMQP {
			bodies = append(bodies, message.NewMap(goValues), message.NewStream(int8(1), nil, []byte{1}, "x", 2.0))
		}
		c := e.consumer(conn, queue)
		for _, m := range bodies {
			m.CorrelationID, m.Type, m.ContentType, m.GroupID, m.GroupSeq, m.IdempotencyKey = "c-1", "order.new", "application/x-test", "g", 2, "k-1"
			m.Priority, m.ReplyTo, m.Properties, m.TTL = 0, message.Topic("replies"), goValues, time.Hour
			id := e.send(conn, queue, m)
			d := e.next(c)
			header := func(m *message.Message) []any {
				return []any{m.BodyType(), m.RawBody(), m.CorrelationID, m.Type, m.ContentType, m.GroupID, m.GroupSeq, m.IdempotencyKey, m.Priority, m.ReplyTo, m.Foreign}
			}
			e.equal("the message", header(d.Message), header(m))
			e.equal("the rest", []any{d.ID, d.Properties, d.ExpiresAt.Sub(d.Timestamp)}, []any{id, goValues, time.Hour})
		}
	},

	// So many fail at once that most wait for their retry in the broker.
	"Java's messages are retried, moved and redriven": func(e *env) {
		const count = 40
		settings := e.settings()
		settings.MaxRetries, settings.RetryDelay = new(1), new(time.Second)
		conn := e.connect(factory.Config{Defaults: settings})
		queue := e.create(conn, message.Queue(newName()))
		exceptions := e.create(conn, message.Queue(queue.Name()+".exceptions"))
		var sends []func() note
		for range count {
			sends = append(sends, e.start(command{Op: "send", Name: queue.Name(), Message: &note{Kind: "text", Text: "héllo", Properties: javaValues}}))
			if len(sends) == 1 {
				sends[0]()
			}
		}
		for _, wait := range sends[1:] {
			wait()
		}
		c, attempts := e.consumer(conn, queue), map[string]int{}
		for range 2 * count {
			d := e.receive(c)
			attempts[d.ID]++
			e.equal("a delivery", []any{e.text(d.Message), d.Properties, d.DeliveryCount}, []any{"héllo", goValues, attempts[d.ID]})
			e.ok(d.Nack(e.ctx, errors.New("no stock")))
		}
		e.eventually("the moves", func() bool {
			stats, err := conn.Inspect(e.ctx, exceptions)
			return err == nil && stats.Ready == count
		})
		e.ok(c.Close())
		for m, err := range conn.Browse(e.ctx, exceptions) {
			e.ok(err)
			e.equal("a dead letter", []any{e.text(m), m.Properties, m.Origin.Cause}, []any{"héllo", goValues, "no stock"})
		}
		_, err := queuetable.Redrive(e.ctx, conn, queue)
		e.ok(err)
		e.readByJava(queue, true)
	},

	"a propagation feeds Java, and sets aside what it cannot carry": func(e *env) {
		from := e.connect(factory.Config{})
		source := e.create(from, message.Queue(newName()))
		exceptions := e.create(from, message.Queue(source.Name()+".exceptions"))
		to, target := e.open()
		e.send(from, source, with(message.NewText("\xff"), func(m *message.Message) { m.Properties["ratio"] = math.NaN() }))
		e.send(from, source, with(message.NewText("héllo"), func(m *message.Message) { m.Properties = goValues }))
		defer e.background(func(ctx context.Context) error {
			return propagate.Run(ctx, []propagate.Route{{Name: "out", From: source, To: target, FromFactory: from.Factory(), ToFactory: to.Factory()}},
				propagate.Connect(factory.Logger(slog.New(slog.DiscardHandler))))
		})()
		e.readByJava(target, false)
		d := e.next(e.consumer(from, exceptions))
		e.equal("the reason", d.Origin.Reason, message.PropagationFailure)
	},

	"an outbox feeds Java, and refuses at its Send": func(e *env) {
		conn, queue := e.open()
		db, err := sql.Open("sqlite", filepath.Join(e.TempDir(), "shop.db")+"?_pragma=busy_timeout(60000)&_pragma=synchronous(off)")
		e.ok(err)
		defer db.Close()
		box, err := outbox.New(e.ctx, db, conn)
		e.ok(err)
		unfit := message.NewText("\xff")
		e.isRefusal(box.Schedule(e.ctx, "nightly", "0 3 * * *", queue, unfit), "UTF-8")
		tx, err := db.BeginTx(e.ctx, nil)
		e.ok(err)
		_, err = box.Send(e.ctx, tx, queue, unfit)
		e.isRefusal(err, "UTF-8")
		_, err = box.Send(e.ctx, tx, queue, with(message.NewText("héllo"), func(m *message.Message) { m.Properties = goValues }))
		e.ok(errors.Join(err, tx.Commit()))
		defer e.background(box.Relay)()
		e.readByJava(queue, false)
	},

	"Java answers a request": func(e *env) {
		conn, queue := e.open()
		served := e.start(command{Op: "serve", Name: queue.Name(), Message: text("héllo x1234")})
		reply, err := conn.Request(e.ctx, queue, with(message.NewText("héllo"), func(m *message.Message) { m.Properties["qty"] = int32(1234) }))
		served()
		e.ok(err)
		e.equal("the reply", e.text(reply), "héllo x1234")
	},
}

// readByJava checks that Java gets the text héllo with goValues.
func (e *env) readByJava(queue message.Destination, firstFromJava bool) {
	e.Helper()
	got := e.java(command{Op: "receive", Name: queue.Name()})
	switch e.client {
	case jms:
		e.equal("the body", got.Kind+" "+got.Text, "text héllo")
		e.has(got.Properties, javaValues)
	case jmsAMQP:
		want := "text héllo"
		if firstFromJava { // which does not mark its text
			want = "bytes 68c3a96c6c6f"
		}
		e.equal("the body", got.Kind+" "+got.Text, want)
		for name, value := range javaValues { // it makes every property a string, which its getters convert
			_, value, _ = strings.Cut(value, ":")
			e.equal(name, got.Properties[name], "String:"+value)
		}
	default:
		e.equal("the body", got.Text, "String:héllo")
		e.has(got.Properties, javaValues)
	}
}

// answer replies to the next request, with Reply or with a send to its ReplyTo.
func (e *env) answer(c *factory.Consumer, bySend bool) *factory.Delivery {
	e.Helper()
	d := e.next(c)
	reply := message.NewText("re: " + e.text(d.Message))
	if bySend {
		reply.CorrelationID = d.CorrelationID
		_, err := d.Session().Send(e.ctx, d.ReplyTo, reply)
		e.ok(err)
	} else {
		e.ok(d.Reply(e.ctx, reply))
	}
	return d
}

// expires checks that the broker keeps an expired message from Java.
func expires(e *env) {
	conn, queue := e.open()
	e.send(conn, queue, with(message.NewText("late"), func(m *message.Message) { m.TTL = time.Millisecond }))
	e.eventually("the expiry", func() bool {
		stats, err := conn.Inspect(e.ctx, queue)
		return err == nil && stats.Ready == 0
	})
	e.send(conn, queue, with(message.NewText("due"), func(m *message.Message) { m.Delay = 50 * time.Millisecond }))
	e.equal("the delayed text", strings.TrimPrefix(e.java(command{Op: "receive", Name: queue.Name()}).Text, "String:"), "due")
	e.refused(conn, queue, with(message.New(), func(m *message.Message) { m.Delay, m.TTL = time.Hour, time.Hour }), "TTL")
}

package integration_test

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

var migratedQueue = message.Queue("orders")

// programs are those that use the queue, each with the function that stops it.
type programs struct {
	consumer func()
	askers   map[string]func()
}

func (m *migration) moveQueue() {
	check, apply, propagate, status := m.commands[0], m.commands[1], m.commands[2], m.commands[3]
	m.deleteAtEnd("queue:orders", "queue:orders.exceptions")
	running := &programs{m.serve(m.from), map[string]func(){"a": m.ask(m.from, "a"), "b": m.ask(m.from, "b")}}
	m.await(&m.answered, "a", "b")
	m.run(m.ctx, check...)
	m.run(m.ctx, apply...)
	m.shift(running, m.from, m.to, propagate, status)

	swapped := func(command []string) []string {
		return strings.Fields(strings.NewReplacer("migrate", "roll-back", "jms/Old", "jms/New").Replace(strings.Join(command, " ")))
	}
	m.shift(running, m.to, m.from, swapped(propagate), swapped(status))
	if m.reported(factory.Dropped, "") {
		m.Error("a reply was dropped")
	}
}

// shift takes the guide's steps 2 to 7, with requests and delayed messages in flight.
func (m *migration) shift(running *programs, from, to string, propagate, status []string) {
	due, sender := map[string]time.Time{}, m.program(from)
	sendDelayed := func(text string, delay time.Duration) {
		msg := message.NewText(propagate[len(propagate)-1] + ": " + text)
		msg.Delay, due[msg.RawBody()] = delay, time.Now().Add(delay)
		m.ok(m.trySend(sender, migratedQueue, msg))
	}
	awaitAnswers := func() {
		m.answered.Clear()
		m.await(&m.answered, "a", "b")
	}

	sendDelayed("sent before the consumers moved", 2*time.Second)
	running.consumer()
	running.consumer = m.serve(to)
	sendDelayed("sent before the route started", time.Second)
	stopRoute := m.start(propagate)
	for range 3 {
		awaitAnswers()
	}
	for name, stop := range running.askers {
		stop()
		running.askers[name] = m.ask(to, name)
		awaitAnswers()
	}
	sendDelayed("due after the senders moved", 2*time.Second)
	m.ok(sender.Close())

	for text, notBefore := range due {
		m.await(&m.handled, text)
		if at, _ := m.handled.Load(text); at.(time.Time).Before(notBefore.Add(-5 * time.Millisecond)) { // brokers keep milliseconds
			m.Errorf("%q came %v early", text, notBefore.Sub(at.(time.Time)))
		}
	}
	stopRoute()
	awaitAnswers()
	m.checkEmpty(status)
}

// serve notes when each text is handled, and answers requests.
func (m *migration) serve(url string) (stop func()) {
	return m.listen(url, migratedQueue, func(ctx context.Context, d *factory.Delivery) error {
		if m.handled.Store(d.RawBody(), time.Now()); d.ReplyTo.IsZero() {
			return nil
		}
		return d.Reply(ctx, message.NewText("re: "+d.RawBody()))
	})
}

// ask always has a request in flight, and finishes it before it stops.
func (m *migration) ask(url, name string) (stop func()) {
	conn := m.program(url)
	return m.inBackground(func(ctx context.Context) {
		for i := 0; ctx.Err() == nil; i++ {
			text := fmt.Sprint(name, i)
			if reply, err := conn.Request(m.ctx, migratedQueue, message.NewText(text)); err != nil || reply.RawBody() != "re: "+text {
				m.Errorf("%s is answered with %v, %v", text, reply, err)
				return
			}
			m.answered.Store(name, true)
		}
	})
}

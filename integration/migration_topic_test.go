package integration_test

import (
	"context"
	"strings"
	"time"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
	"github.com/anymq-go/anymq/naming"
)

func (m *migration) moveTopic() {
	applyNew, applyOld, propagate, status, deleteCopy := m.commands[0], m.commands[1], m.commands[2], m.commands[3], m.commands[4]
	m.deleteAtEnd("jms/Billing", "jms/ToNew", "jms/Prices", "queue:prices.exceptions")
	dir, err := naming.Load(m.file, naming.Set("factories.jms/Main.url", m.from))
	m.ok(err)
	billing, err := dir.Destination("jms/Billing")
	m.ok(err)
	subscribe := func(url, side string) (stop func()) {
		return m.listen(url, billing, func(_ context.Context, d *factory.Delivery) error {
			m.handled.Store(side+" "+d.RawBody(), d.DedupKey())
			return nil
		})
	}
	sender := m.program(m.from)
	send := func(text string, delay time.Duration) {
		msg := message.NewText(text)
		msg.Delay = delay
		m.ok(m.trySend(sender, message.Topic("prices"), msg))
	}

	stopSubscriber := subscribe(m.from, "old")
	send("before the route", 0)
	m.run(m.ctx, applyNew...)
	m.run(m.ctx, applyOld...)
	send("in the overlap", 0)
	stopRoute := m.start(propagate)

	m.await(&m.handled, "old before the route", "old in the overlap")
	stopSubscriber()
	send("while the subscriber restarts", 0)
	subscribe(m.to, "new")
	m.await(&m.handled, "new in the overlap", "new while the subscriber restarts")
	first, _ := m.handled.Load("old in the overlap")
	if second, _ := m.handled.Load("new in the overlap"); second != first {
		m.Errorf("a message of the overlap has the keys %v and %v", first, second)
	}

	send("due after the senders moved", time.Second)
	m.ok(sender.Close())
	sender = m.program(m.to)
	send("from a moved sender", 0)
	m.await(&m.handled, "new from a moved sender", "new due after the senders moved")
	stopRoute()
	m.checkEmpty(status)

	m.run(m.ctx, deleteCopy...)
	send("after the move", 0)
	m.await(&m.handled, "new after the move")
	if row := m.run(m.ctx, "--profile=migration", "--factory=jms/New", "status", "jms/ToNew", "--format=json"); !strings.Contains(row, `"missing":true`) {
		m.Errorf("the new broker still has the route's subscription: %s", row)
	}
}

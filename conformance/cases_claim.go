package conformance

import (
	"errors"
	"slices"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

const selectsRed, selectsBlue = "colour = 'red'", "colour = 'blue'"

// claimCases have several connections with selectors on one queue or subscription.
var claimCases = []testCase{
	{"selector/held-for-an-absent-consumer", "messages that are held for a selector with no consumer on the connection are a Stalled event; where the broker selects, none is held", func(e *env) {
		queue := e.queue()
		e.send(queue, "blue1", "red1")
		red := e.open(factory.AutoAck, queue, only("red"), factory.Alongside(selectsRed, selectsBlue))
		e.next(red, "red1")
		if red.conn.Abilities().BrokerSelects {
			e.next(e.open(factory.AutoAck, queue, only("blue")), "blue1")
			return
		}
		e.refused(e.expectEvent(factory.Stalled).Err, selectsBlue)
		e.next(e.beside(red, queue, only("blue")), "blue1")
	}},
	{"selector/stopping-one-of-two", "stopping one listener does not end another, whatever other connections select", func(e *env) {
		queue := e.queue()
		first := e.connect()
		red, blue := e.listen(first, queue, only("red")), e.listen(first, queue, only("blue"))
		other := e.open(factory.AutoAck, queue, only("blue"), factory.Alongside(selectsRed, selectsBlue))
		blue.stop()
		stillWaiting(e, "the end of the other Listen", red.result)
		blue = e.listen(first, queue, only("blue"))
		e.ok(other.conn.Close())
		e.send(queue, "red1", "blue1")
		red.accept("red1")
		blue.accept("blue1")
	}},
	{"selector/a-closed-one-is-given-up", "once a selector's consumer has closed, a connection with only the others is admitted", func(e *env) {
		queue := e.queue()
		red := e.open(factory.AutoAck, queue, only("red"))
		e.ok(e.beside(red, queue, only("blue")).Close())
		e.ok(e.tryOpen(e.connect(), queue, only("red")))
	}},
	{"selector/spellings-agree", "selectors that differ only in spelling agree, on a queue and on a subscription", func(e *env) {
		queue, topic := e.queue(), e.topic()
		audit := e.sharedDurable(topic, "audit")
		first := e.open(factory.AutoAck, queue, factory.Selector("colour='red'"))
		e.beside(first, topic, audit, factory.Selector("colour='red'"))
		other := e.connect()
		e.ok(errors.Join(
			e.tryOpen(other, queue, factory.Selector("( colour = 'red' )")),
			e.tryOpen(other, topic, audit, only("red")),
			e.tryOpen(first.conn, topic, audit, only("red")),
		))
		e.is(e.tryOpen(e.connect(), topic, audit, factory.Selector("colour = 'red '")), factory.ErrInUse)
	}},
}

// expectEachGetsItsOwn is for a broker that selects. Red is open on a connection other than conn.
func (e *env) expectEachGetsItsOwn(queue message.Destination, red client, conn *factory.Connection) {
	e.Helper()
	blue := e.openOn(conn, factory.IndividualAck, queue, only("blue"))
	reds, blues := numbered("red", 50), numbered("blue", 50)
	e.sendAll(queue, slices.Concat([]string{"green"}, blues[:25], reds, blues[25:]))
	e.sameSet("the red messages", e.gather(len(reds), red), reds)
	last := e.expect(blue, blues...)[len(blues)-1]
	e.next(e.open(factory.AutoAck, queue, only("green")), "green")

	// What a connection's selectors no longer match passes to another at once.
	e.openOn(conn, factory.AutoAck, queue, only("green"))
	e.ok(errors.Join(last.Nack(e.ctx(), nil), blue.Close()))
	e.attempt(2, e.next(e.open(factory.AutoAck, queue, only("blue")), blues[len(blues)-1]))
}

package conformance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

// errHandling is the failure that cases give to Nack, Reject and handlers.
var errHandling = errors.New("the ledger is locked")

func (e *env) ok(err error) {
	e.Helper()
	if err != nil {
		e.Fatalf("unexpected error: %v", err)
	}
}

func (e *env) is(err, want error) {
	e.Helper()
	if !errors.Is(err, want) {
		e.Fatalf("got error %v, want %v", err, want)
	}
}

// refused checks that there is an error, and that it names each of the words.
func (e *env) refused(err error, words ...string) {
	e.Helper()
	if err == nil {
		e.Fatalf("got no error, want one that mentions %q", words)
	}
	e.mentions(err.Error(), words...)
}

func (e *env) mentions(text string, words ...string) {
	e.Helper()
	for _, word := range words {
		e.check(strings.Contains(text, word), "%q does not mention %q", text, word)
	}
}

func (e *env) check(holds bool, format string, args ...any) {
	e.Helper()
	if !holds {
		e.Fatalf(format, args...)
	}
}

func equal[T comparable](e *env, what string, got, want T) {
	e.Helper()
	if got != want {
		e.Fatalf("%s is %v, want %v", what, got, want)
	}
}

// sameOrder compares lists, which may be long, from their first difference.
func (e *env) sameOrder(what string, got, want []string) {
	e.Helper()
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	if at < max(len(got), len(want)) {
		e.Fatalf("%s: got %d, want %d; from index %d, got %q, want %q",
			what, len(got), len(want), at, got[at:min(at+8, len(got))], want[at:min(at+8, len(want))])
	}
}

func (e *env) sameSet(what string, got, want []string) {
	e.Helper()
	e.sameOrder(what+", sorted", slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want)))
}

// sameTime allows for times that travel as whole milliseconds.
func (e *env) sameTime(what string, got, want time.Time) {
	e.Helper()
	e.check(got.Sub(want).Abs() <= time.Millisecond, "%s is %v, want %v", what, got, want)
}

func errorOf[T any](_ T, err error) error { return err }

// numbered returns prefix0, prefix1 and so on.
func numbered(prefix string, n int) []string {
	texts := make([]string, n)
	for i := range texts {
		texts[i] = prefix + strconv.Itoa(i)
	}
	return texts
}

func textOf(m *message.Message) string {
	text, err := m.Text()
	if err != nil {
		return fmt.Sprintf("(%v)", err)
	}
	return text
}

func textsOf(deliveries []*factory.Delivery) []string {
	texts := make([]string, len(deliveries))
	for i, d := range deliveries {
		texts[i] = textOf(d.Message)
	}
	return texts
}

// coloured returns a message whose colour property is its text less any digits.
func coloured(text string) *message.Message {
	m := message.NewText(text)
	m.Properties["colour"] = strings.TrimRight(text, "0123456789")
	return m
}

func only(colour string) factory.SelectorOption {
	return factory.Selector("colour = '" + colour + "'")
}

func grouped(group, text string) *message.Message {
	m := message.NewText(text)
	m.GroupID = group
	return m
}

func delayed(text string, delay time.Duration) *message.Message {
	m := coloured(text)
	m.Delay = delay
	return m
}

// sender is the session behind send. It has a connection of its own, and is
// the only one, so all that a case sends to a destination is in one order.
func (e *env) sender() *factory.Session {
	e.Helper()
	if e.sending == nil {
		e.sending = e.session(e.connect(), factory.AutoAck)
	}
	return e.sending
}

func (e *env) send(to message.Destination, texts ...string) {
	e.Helper()
	e.sendOn(e.sender(), to, texts...)
}

func (e *env) sendOn(session *factory.Session, to message.Destination, texts ...string) {
	e.Helper()
	for _, text := range texts {
		e.ok(errorOf(session.Send(e.ctx(), to, coloured(text))))
	}
}

func (e *env) sendMessage(to message.Destination, m *message.Message) (id string) {
	e.Helper()
	id, err := e.sender().Send(e.ctx(), to, m)
	e.ok(err)
	return id
}

// sendExpired returns once the message's time is up.
func (e *env) sendExpired(to message.Destination, text string) (id string) {
	e.Helper()
	m := coloured(text)
	m.TTL = time.Millisecond
	id = e.sendMessage(to, m)
	time.Sleep(5 * time.Millisecond)
	return id
}

// sendMany sends n messages without waiting for each, then waits for all.
func (e *env) sendMany(to message.Destination, n int, build func(i int) *message.Message) {
	e.Helper()
	producer := e.producer(e.sender(), to)
	var ctx context.Context
	for i := range n {
		if i%1000 == 0 {
			ctx = e.ctx()
		}
		e.ok(errorOf(producer.SendAsync(ctx, build(i))))
	}
	e.ok(producer.Flush(e.ctx()))
	e.ok(producer.Close())
}

func (e *env) sendAll(to message.Destination, texts []string) {
	e.Helper()
	e.sendMany(to, len(texts), func(i int) *message.Message { return coloured(texts[i]) })
}

// sendSpread gives each message a group of its own, so that a broker with
// partitions uses them all.
func (e *env) sendSpread(to message.Destination, texts []string) {
	e.Helper()
	e.sendMany(to, len(texts), func(i int) *message.Message { return grouped(texts[i], texts[i]) })
}

func (e *env) receive(c client) *factory.Delivery {
	e.Helper()
	d, err := c.Receive(e.ctx())
	if err != nil {
		e.Fatalf("receiving from %v: %v", c.from, err)
	}
	return d
}

// next receives a message, which must have this text.
func (e *env) next(c client, text string) *factory.Delivery {
	e.Helper()
	d, err := c.Receive(e.ctx())
	if err != nil {
		e.Fatalf("waiting for %q from %v: %v", text, c.from, err)
	}
	if got := textOf(d.Message); got != text {
		e.Fatalf("got %q (delivery %d) from %v, want %q", got, d.DeliveryCount, c.from, text)
	}
	return d
}

func (e *env) expect(c client, texts ...string) []*factory.Delivery {
	e.Helper()
	deliveries := make([]*factory.Delivery, len(texts))
	for i, text := range texts {
		deliveries[i] = e.next(c, text)
	}
	return deliveries
}

// expectOnly is expect, and then shows that nothing else was there: a sentinel,
// sent behind whatever was, must come next.
func (e *env) expectOnly(c client, texts ...string) []*factory.Delivery {
	e.Helper()
	deliveries := e.expect(c, texts...)
	to := c.from
	if to.Kind() == message.KindSubscription {
		to = message.Topic(to.Name())
	}
	sentinel := "sentinel " + e.uniqueName()
	e.send(to, sentinel)
	e.sentinels[sentinel] = c.Consumer
	for {
		d := e.receive(c)
		text := textOf(d.Message)
		meantFor := e.sentinels[text]
		// A topic also gives it the sentinels of its other subscriptions.
		e.check(text == sentinel || to.Kind() == message.KindTopic && meantFor != nil && meantFor != c.Consumer,
			"got %q (delivery %d) from %v, want nothing more", text, d.DeliveryCount, c.from)
		e.ok(d.Ack(e.ctx()))
		if text == sentinel {
			return deliveries
		}
	}
}

// expectLeft empties a store through a new connection, which knows only what
// the broker does.
func (e *env) expectLeft(from message.Destination, texts ...string) []*factory.Delivery {
	e.Helper()
	c := e.open(factory.AutoAck, from)
	deliveries := e.expectOnly(c, texts...)
	e.ok(c.conn.Close())
	return deliveries
}

// expectSilence is for where no sentinel can overtake what must not come.
func (e *env) expectSilence(c client) {
	e.Helper()
	e.awaitMarker()
	d, err := c.Receive(e.within(e.options.Quiet))
	if err == nil {
		e.Fatalf("got %q from %v, want nothing", textOf(d.Message), c.from)
	}
	e.is(err, context.DeadlineExceeded)
}

// attempt checks that the deliveries are their messages' nth.
func (e *env) attempt(n int, deliveries ...*factory.Delivery) {
	e.Helper()
	for _, d := range deliveries {
		if d.DeliveryCount != n || d.Redelivered != (n > 1) {
			e.Fatalf("%q has DeliveryCount %d and Redelivered %t, want %d and %t",
				textOf(d.Message), d.DeliveryCount, d.Redelivered, n, n > 1)
		}
	}
}

// roundTrip passes messages through a new queue.
func (e *env) roundTrip(messages ...*message.Message) []*factory.Delivery {
	e.Helper()
	queue := e.own(message.Queue(e.uniqueName()))
	for _, m := range messages {
		e.sendMessage(queue, m)
	}
	c := e.open(factory.AutoAck, queue)
	deliveries := make([]*factory.Delivery, len(messages))
	for i := range deliveries {
		deliveries[i] = e.receive(c)
	}
	return deliveries
}

// gather has the clients compete until they have received and acknowledged n
// messages between them. Each one's messages are in the order it got them.
func (e *env) gather(n int, clients ...client) []string {
	e.Helper()
	ctx, enough := context.WithCancel(e.ctx())
	defer enough()
	var (
		mu        sync.Mutex
		texts     []string
		receiving sync.WaitGroup
	)
	ackCtx := e.ctx()
	faults := make([]error, len(clients))
	for i, c := range clients {
		receiving.Go(func() {
			for {
				d, err := c.Receive(ctx)
				if err == nil {
					mu.Lock()
					if texts = append(texts, textOf(d.Message)); len(texts) >= n {
						enough()
					}
					mu.Unlock()
					err = d.Ack(ackCtx)
				}
				if err != nil {
					if !errors.Is(err, context.Canceled) {
						faults[i] = err
					}
					enough()
					return
				}
			}
		})
	}
	receiving.Wait()
	if err := errors.Join(faults...); err != nil {
		e.Fatalf("after %d of %d messages: %v", len(texts), n, err)
	}
	return texts
}

func (e *env) browse(conn *factory.Connection, from message.Destination, options ...factory.BrowseOption) []string {
	e.Helper()
	var texts []string
	for m, err := range conn.Browse(e.ctx(), from, options...) {
		e.ok(err)
		texts = append(texts, textOf(m))
	}
	return texts
}

func browseError(ctx context.Context, conn *factory.Connection, from message.Destination, options ...factory.BrowseOption) error {
	for _, err := range conn.Browse(ctx, from, options...) {
		if err != nil {
			return err
		}
	}
	return nil
}

// spawn runs a call that may block, and gives its result when it returns.
func (e *env) spawn(call func() error) <-chan error {
	result := make(chan error, 1)
	e.background.Go(func() { result <- call() })
	return result
}

// blockedReceive starts a Receive that no deadline will end.
func (e *env) blockedReceive(c client) <-chan error {
	e.Helper()
	result := e.spawn(func() error { return errorOf(c.Receive(e.root)) })
	stillWaiting(e, "Receive on an empty store", result)
	return result
}

func await[T any](e *env, what string, from <-chan T) T {
	e.Helper()
	select {
	case value := <-from:
		return value
	case <-time.After(e.options.Patience):
		e.Fatalf("waited %v for %s", e.options.Patience, what)
		panic("unreachable")
	}
}

// stillWaiting watches from when a marker has passed, so that a slow machine gets longer.
func stillWaiting[T any](e *env, what string, from <-chan T) {
	e.Helper()
	e.awaitMarker()
	select {
	case value := <-from:
		e.Fatalf("%s came too soon: %v", what, value)
	case <-time.After(e.options.Quiet):
	}
}

// eventually polls until the probe has no complaint.
func (e *env) eventually(probe func() (complaint string)) {
	e.Helper()
	deadline := time.Now().Add(e.options.Patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		complaint := probe()
		if complaint == "" {
			return
		}
		e.check(time.Now().Before(deadline), "after %v, %s", e.options.Patience, complaint)
		time.Sleep(pause)
	}
}

// expectReady waits for a count, since a broker's own may lag.
func (e *env) expectReady(conn *factory.Connection, store message.Destination, n int) {
	e.Helper()
	e.eventually(func() string {
		stats, err := conn.Inspect(e.ctx(), store)
		if err != nil || stats.Ready != n {
			return fmt.Sprintf("Inspect gives %+v and error %v, want %d ready", stats, err, n)
		}
		return ""
	})
}

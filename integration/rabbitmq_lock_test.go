package integration_test

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"log/slog"
	"math"
	"net/url"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/message"
)

// A spelling is a claim and its alias.
type spelling struct{ claim, alias string }

var (
	euClaim      = spelling{"e1", "e0"}
	euRespelt    = spelling{"e2", "e0"}
	usClaim      = spelling{"a1", "a0"}
	anotherClaim = spelling{"c1", "c0"}
)

// A lockedQueue is a queue whose readers are opened through the driver, where claims can be chosen.
type lockedQueue struct {
	*rabbit
	spec *backends.Spec
}

// A lockHolder is one connection's reader of a lockedQueue.
type lockHolder struct {
	backends.Reader
	q     *lockedQueue
	conn  backends.Conn
	alias string
	stale chan []backends.Token
}

// lockedQueue can be applied, and then has the lock's queue and stream as anymq apply makes them.
func (r *rabbit) lockedQueue(applied bool) *lockedQueue {
	q := &lockedQueue{r, &backends.Spec{Destination: r.existing(amqp091.Table{"x-queue-type": "quorum", "x-delivery-limit": math.MaxInt32})}}
	r.Cleanup(func() { q.remove("readers"); q.remove("turn") })
	if applied {
		q.apply()
	}
	return q
}

func (q *lockedQueue) beside(kind string) string {
	return "anymq:" + kind + ":" + q.spec.Destination.Name()
}

func (q *lockedQueue) apply() {
	for kind, queueType := range map[string]string{"readers": "quorum", "notes": "stream"} {
		_, err := q.channel().QueueDeclare(q.beside(kind), true, false, false, false, amqp091.Table{"x-queue-type": queueType})
		q.ok(err)
	}
}

func (q *lockedQueue) remove(kind string) {
	_, err := q.channel().QueueDelete(q.beside(kind), false, false, false)
	q.ok(err)
}

func (q *lockedQueue) dial() *lockHolder {
	address, err := url.Parse(q.url)
	q.ok(err)
	password, _ := address.User.Password()
	driver, _ := backends.Lookup("amqp")
	conn, err := driver.Open(q.ctx, backends.Config{
		Scheme: "amqp", Hosts: []string{address.Host}, ConnectionID: rand.Text(), FactoryState: new(sync.Map),
		Username: address.User.Username(), Password: func() (string, error) { return password, nil },
		Logger: slog.New(slog.DiscardHandler), Report: func(backends.Event) {}, Fail: func(error) {},
	})
	q.ok(err)
	q.Cleanup(func() { _ = conn.Close(context.Background()) })
	return &lockHolder{q: q, conn: conn, stale: make(chan []backends.Token, 1)}
}

func (c *lockHolder) read(s spelling) (err error) {
	c.alias = s.alias
	c.Reader, err = c.conn.Read(c.q.ctx, backends.ReadOptions{
		From: c.q.spec, Claim: s.claim, Prefetch: 1, Wake: func() {},
		ClaimAlias: func() string { return c.alias }, Stale: func(tokens []backends.Token) { c.stale <- tokens },
	})
	return err
}

func (c *lockHolder) reclaim(s spelling) error {
	c.alias = s.alias
	return c.Reclaim(c.q.ctx, s.claim)
}

func (c *lockHolder) leave() { c.q.ok(c.Close(c.q.ctx)) }

// takeOne has a message sent, and holds it.
func (c *lockHolder) takeOne() (e backends.Entry) {
	c.q.publish("", c.q.spec.Destination.Name(), amqp091.Publishing{MessageId: rand.Text()})
	c.q.eventually("a message", func() bool {
		var err error
		e, err = c.Next()
		c.q.ok(err)
		return e.Message != nil
	})
	return e
}

func (c *lockHolder) awaitStale(held backends.Entry) {
	c.q.Helper()
	select {
	case tokens := <-c.stale:
		if !slices.Equal(tokens, []backends.Token{held.Token}) {
			c.q.Fatalf("the stale tokens are %v, want %v", tokens, held.Token)
		}
	case <-time.After(30 * time.Second):
		c.q.Fatal("no entry was reported as stale")
	}
	c.q.is(c.Settle(backends.Settlement{Token: held.Token, Action: backends.Ack}), backends.ErrStale)
}

func (q *lockedQueue) admits(s spelling) *lockHolder {
	q.Helper()
	c := q.dial()
	q.ok(c.read(s))
	return c
}

func (q *lockedQueue) refuses(s spelling, mentions ...string) {
	q.Helper()
	q.is(q.dial().read(s), backends.ErrInUse, mentions...)
}

// firstReleaseNote is the message in which the first release records a claim.
func firstReleaseNote(claim string) []byte {
	sum := sha256.Sum256([]byte(claim))
	body := append([]byte{1}, 0, 0, 0, 0, 0, 0, 0, 0, 1)
	return append(binary.AppendUvarint(body, binary.BigEndian.Uint64(sum[:])%math.MaxInt32), 0, 0)
}

// holdAsFirstRelease does on the broker what a reader of the first release does to hold the lock.
func (q *lockedQueue) holdAsFirstRelease(claim string) (leave func(), _ error) {
	ch := q.channel()
	if q.exists(q.beside("readers")) {
		cards, err := ch.Consume(q.beside("readers"), "seat", true, false, false, false, nil)
		q.ok(err)
		go func() {
			for range cards { //nolint:revive // it answers none
			}
		}()
		q.publish("", q.beside("notes"), amqp091.Publishing{Body: firstReleaseNote(claim)})
		return func() { q.ok(ch.Cancel("seat", false)) }, nil
	}
	exchange := q.beside("claim:readers")
	if err := ch.ExchangeDeclare(exchange, "fanout", false, true, false, false, amqp091.Table{"alternate-exchange": "anymq:claim:is:" + claim}); err != nil {
		return nil, err
	}
	anchor, err := ch.QueueDeclare("", false, false, true, false, nil)
	q.ok(err)
	q.ok(ch.QueueBind(anchor.Name, "1", exchange, false, nil))
	return func() { q.ok(ch.QueueUnbind(anchor.Name, "1", exchange, nil)) }, nil
}

// awaitNote waits for a claim, in the form that the first release reads, from an offset on.
func (q *lockedQueue) awaitNote(claim string, from int) {
	q.Helper()
	q.eventually("the stream", func() bool { return q.exists(q.beside("notes")) })
	ch := q.channel()
	defer ch.Close()
	q.ok(ch.Qos(1000, 0, false))
	stream, err := ch.Consume(q.beside("notes"), "", false, false, false, false, amqp091.Table{"x-stream-offset": from})
	q.ok(err)
	for want := firstReleaseNote(claim); ; {
		select {
		case d := <-stream:
			if len(d.Body) >= len(want) && slices.Equal(d.Body[:len(want)], want) {
				return
			}
		case <-time.After(30 * time.Second):
			q.Fatal("the claim was not written")
		}
	}
}

func TestRabbitMQReaderLock(t *testing.T) {
	t.Parallel()
	tests := map[string]func(*rabbit){
		"notes deleted":        lockNotesDeleted,
		"notes written over":   lockNotesWrittenOver,
		"unknown claim":        lockUnknownClaim,
		"claim replaced":       lockClaimReplaced,
		"applied while read":   lockAppliedWhileRead,
		"lock queue deleted":   lockQueueDeleted,
		"abandoned exchanges":  lockAbandonedExchanges,
		"exchange deleted":     lockExchangeDeleted,
		"turn queue deleted":   lockTurnDeleted,
		"unshared, no notes":   lockUnsharedNotesDeleted,
		"stale with its queue": lockedQueueDeleted,
	}
	for name, test := range map[string]func(*lockedQueue){
		"spellings":      lockSpellings,
		"first release":  lockFirstRelease,
		"reclaim":        lockReclaimLeavesNoGap,
		"start together": lockStartTogether,
	} {
		tests[name] = func(r *rabbit) { test(r.lockedQueue(false)) }
		tests[name+", applied"] = func(r *rabbit) { test(r.lockedQueue(true)) }
	}
	onRabbit(t, tests)
}

// RabbitMQ ends the connection of a client that subscribes to a stream just as it is deleted. A newcomer
// makes the holder read the stream, so each newcomer gets a queue whose stream is not deleted again.
func lockNotesDeleted(r *rabbit) {
	heldWithNoNotes := func() *lockedQueue {
		q := r.lockedQueue(true)
		q.admits(euClaim)
		q.remove("notes")
		return q
	}
	heldWithNoNotes().refuses(usClaim)
	heldWithNoNotes().admits(euClaim)
	q := heldWithNoNotes()
	q.awaitNote(euClaim.claim, 0) // with no newcomer to ask for it
	q.remove("notes")
	q.awaitNote(euClaim.claim, 0)
}

func lockNotesWrittenOver(r *rabbit) {
	q := r.lockedQueue(false)
	_, err := r.channel().QueueDeclare(q.beside("readers"), true, false, false, false, amqp091.Table{"x-queue-type": "quorum"})
	r.ok(err)
	_, err = r.channel().QueueDeclare(q.beside("notes"), true, false, false, false,
		amqp091.Table{"x-queue-type": "stream", "x-max-length-bytes": 200_000, "x-stream-max-segment-size-bytes": 50_000})
	r.ok(err)
	q.admits(euClaim)
	for range 20 {
		r.publish("", q.beside("notes"), amqp091.Publishing{Body: make([]byte, 60_000)})
	}
	q.refuses(usClaim)
	q.admits(euClaim)
	q.awaitNote(euClaim.claim, 1)
}

func lockUnknownClaim(r *rabbit) {
	q := r.lockedQueue(true)
	leave, _ := q.holdAsFirstRelease(euClaim.claim)
	q.remove("notes")
	q.refuses(usClaim, q.beside("notes"), "earlier release")
	leave()
	q.admits(usClaim)
}

// The first release lets itself in when it finds no claim, so the holder must give way.
func lockClaimReplaced(r *rabbit) {
	q := r.lockedQueue(true)
	holder := q.admits(euClaim)
	held := holder.takeOne()
	_, _ = q.holdAsFirstRelease(usClaim.claim)
	holder.awaitStale(held)
}

func lockAppliedWhileRead(r *rabbit) {
	q := r.lockedQueue(false)
	holder := q.admits(euClaim)
	q.apply()
	q.refuses(usClaim)
	later := q.admits(euClaim)
	r.is(holder.reclaim(usClaim), backends.ErrInUse)
	r.is(later.reclaim(usClaim), backends.ErrInUse)
	holder.leave()
	q.refuses(usClaim)
	r.ok(later.reclaim(usClaim))
	q.admits(usClaim)
}

func (q *lockedQueue) awaitExchange() {
	q.Helper()
	q.eventually("the lock to be taken again", func() bool {
		ch := q.channel()
		defer ch.Close()
		return ch.ExchangeDeclarePassive(q.beside("claim:readers"), "fanout", false, true, false, false, nil) == nil
	})
}

func lockQueueDeleted(r *rabbit) {
	q := r.lockedQueue(true)
	holder := q.admits(euClaim)
	held := holder.takeOne()
	q.remove("readers")
	q.awaitExchange()
	q.refuses(usClaim)
	r.ok(holder.Settle(backends.Settlement{Token: held.Token, Action: backends.Ack}))
}

func lockExchangeDeleted(r *rabbit) {
	q := r.lockedQueue(false)
	q.admits(euClaim)
	r.ok(r.channel().ExchangeDelete(q.beside("claim:readers"), false, false))
	q.awaitExchange()
	q.refuses(usClaim)
}

// A client that dies between declaring an exchange and binding it leaves it behind.
func lockAbandonedExchanges(r *rabbit) {
	q := r.lockedQueue(false)
	for _, kind := range []string{"claim:readers", "claim:gate:readers", "claim:alias:" + usClaim.alias + ":readers"} {
		r.ok(r.channel().ExchangeDeclare(q.beside(kind), "fanout", false, true, false, false, nil))
	}
	q.admits(euClaim)
	q.refuses(usClaim)
}

func lockTurnDeleted(r *rabbit) {
	q := r.lockedQueue(false)
	q.spec.GroupOrder = true
	holder := q.admits(euClaim)
	q.remove("turn")
	r.eventually("the turn to be taken again", func() bool {
		ch := r.channel()
		defer ch.Close()
		turn, _ := ch.QueueDeclarePassive(q.beside("turn"), true, false, false, false, nil)
		return turn.Consumers == 1
	})
	q.admits(euClaim)
	holder.takeOne()
	queue, err := r.channel().QueueDeclarePassive(q.spec.Destination.Name(), true, false, false, false, nil)
	if r.ok(err); queue.Consumers != 1 {
		r.Errorf("the queue has %d consumers", queue.Consumers)
	}
}

func lockUnsharedNotesDeleted(r *rabbit) {
	topic, config := message.Topic(r.name()), factory.Config{ClientID: "shop"}
	subscription := "anymq:sub:" + topic.Name() + "/audit@shop"
	remove := func(queue string) {
		_, err := r.channel().QueueDelete(queue, false, false, false)
		r.ok(err)
	}
	r.Cleanup(func() {
		remove(subscription)
		remove("anymq:readers:" + subscription)
		remove("anymq:notes:" + subscription)
	})
	r.consumer(r.connect(config), topic, factory.Durable("audit"), factory.Selector("r = 'EU'"))
	if !r.exists("anymq:notes:" + subscription) {
		r.Fatal("the subscription has no notes to delete")
	}
	remove("anymq:notes:" + subscription)
	_, err := r.session(r.connect(config), factory.AutoAck).Consumer(r.ctx, topic, factory.Durable("audit"), factory.Selector("r = 'US'"))
	r.is(err, factory.ErrInUse)
}

func lockedQueueDeleted(r *rabbit) {
	q := r.lockedQueue(false)
	holder := q.admits(euClaim)
	held := holder.takeOne()
	_, err := r.channel().QueueDelete(q.spec.Destination.Name(), false, false, false)
	r.ok(err)
	holder.awaitStale(held)
}

func lockSpellings(q *lockedQueue) {
	first := q.admits(euClaim)
	second := q.admits(euRespelt)
	first.leave()
	q.refuses(usClaim)
	third := q.admits(euRespelt)
	q.ok(third.reclaim(euClaim))
	q.is(second.reclaim(usClaim), backends.ErrInUse)
	third.leave()
	q.refuses(usClaim)
	q.ok(second.reclaim(usClaim))
	q.refuses(euRespelt)
	q.admits(spelling{usClaim.claim, "f0"})
}

func lockFirstRelease(q *lockedQueue) {
	leave, err := q.holdAsFirstRelease(euClaim.claim)
	q.ok(err)
	q.refuses(usClaim)
	holder := q.admits(euClaim)
	q.admits(euRespelt).leave() // the holder has told what the claim means
	q.is(holder.reclaim(usClaim), backends.ErrInUse)
	leave()
	q.refuses(usClaim)
	q.ok(holder.reclaim(usClaim))
	if q.exists(q.beside("readers")) {
		q.awaitNote(usClaim.claim, 0)
		return
	}
	if _, err := q.holdAsFirstRelease(euClaim.claim); err == nil {
		q.Error("the first release was admitted with another claim")
	}
	_, err = q.holdAsFirstRelease(usClaim.claim)
	q.ok(err)
}

func lockReclaimLeavesNoGap(q *lockedQueue) {
	holder := q.admits(euClaim)
	held := holder.takeOne()
	var done atomic.Bool
	var rivals sync.WaitGroup
	for range 4 {
		rival := q.dial()
		rivals.Go(func() {
			for !done.Load() {
				if err := rival.read(anotherClaim); !errors.Is(err, backends.ErrInUse) {
					q.Errorf("a reader with another claim got %v", err)
					done.Store(true)
				}
			}
		})
	}
	for changes := 0; changes < 20 && !done.Load(); {
		if err := holder.reclaim([]spelling{usClaim, euClaim}[changes%2]); err == nil {
			changes++
		} else if !errors.Is(err, backends.ErrInUse) {
			q.Error(err)
			break
		}
	}
	done.Store(true)
	rivals.Wait()
	q.ok(holder.Settle(backends.Settlement{Token: held.Token, Action: backends.Ack}))
}

func lockStartTogether(q *lockedQueue) {
	for _, claims := range [][]spelling{{euClaim, usClaim}, {anotherClaim}} {
		var starting sync.WaitGroup
		holders, errs := make([]*lockHolder, 8), make([]error, 8)
		for i := range holders {
			holders[i] = q.dial()
		}
		for i, c := range holders {
			starting.Go(func() { errs[i] = c.read(claims[i%len(claims)]) })
		}
		starting.Wait()
		admitted := map[spelling]int{}
		for i, c := range holders {
			if errs[i] != nil {
				q.is(errs[i], backends.ErrInUse)
				continue
			}
			admitted[claims[i%len(claims)]]++
			c.leave()
		}
		if len(admitted) != 1 || admitted[claims[0]]+admitted[usClaim] != len(holders)/len(claims) {
			q.Fatalf("of %v, those admitted were %v", claims, admitted)
		}
	}
}

func rabbitLockUnderAlarm(r ownRabbit) {
	fresh, used := r.lockedQueue(true), r.lockedQueue(true)
	used.admits(usClaim).leave()
	r.ctl("set_disk_free_limit", "1000000GB")
	release := sync.OnceFunc(func() { r.ctl("set_disk_free_limit", "50MB") })
	defer release()
	conn, target := r.connect(factory.Config{}), message.Queue(r.name())
	r.eventually("the alarm", func() bool {
		brief, cancel := context.WithTimeout(r.ctx, 200*time.Millisecond)
		defer cancel()
		_, _ = r.session(conn, factory.AutoAck).Send(brief, target, message.New())
		return r.reported(factory.Blocked, "disk")
	})

	fresh.admits(euClaim) // consumers are what ends an alarm
	fresh.refuses(usClaim, "alarm")
	// The old claim cannot be replaced, and would let its readers in beside this one.
	r.is(used.dial().read(euClaim), backends.ErrUnavailable, "alarm")
	used.admits(usClaim)
	used.admits(usClaim)

	release()
	r.awaitEvent(factory.Unblocked, "")
	fresh.refuses(usClaim)
	fresh.admits(euClaim)
}

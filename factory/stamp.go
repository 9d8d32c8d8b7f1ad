package factory

import (
	"cmp"
	"context"
	"fmt"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/internal/msgid"
	"github.com/anymq-go/anymq/internal/outboxconn"
	"github.com/anymq-go/anymq/message"
)

// CheckSend reports why a send would be refused, as far as that can be told without
// the broker or the interceptors. It does not block.
func (c *Connection) CheckSend(dest message.Destination, msg *message.Message) error {
	if err := c.checkTarget(dest, msg); err != nil {
		return err
	}
	_, err := c.checkRoute(dest, c.stamp(msg, dest)) // a format reads the delay and the expiry from its times
	return err
}

// checkRoute returns where the diverts send a message, if it can go there.
func (c *Connection) checkRoute(dest message.Destination, msg *message.Message) (message.Destination, error) {
	dest = c.factory.diverts.route(dest, msg)
	if err := c.checkTarget(dest, msg); err != nil {
		return dest, err
	}
	r, err := c.resolve(dest)
	if err != nil {
		return dest, err
	}
	return dest, r.carries(msg)
}

func (c *Connection) checkTarget(dest message.Destination, msg *message.Message) error {
	if err := cmp.Or(c.checkOpen(), c.validate(msg, ourLimits)); err != nil {
		return err
	}
	if dest.Kind() == message.KindSubscription {
		return fmt.Errorf("%w: %v is a subscription; send to its topic", ErrInvalidDestination, dest)
	}
	r, err := c.resolve(dest)
	if err != nil || dest.IsTemporary() || r.planned.Load() {
		return err
	}
	_, err = c.factory.driver.Plan(c.factory.dial, []*backends.Spec{r.spec})
	r.planned.Store(err == nil)
	return err
}

// An outboxSide is a connection as package outbox sees it.
type outboxSide struct{ *Connection }

// outboxHolder is an alias so that the embedded field is not exported.
type outboxHolder = outboxconn.Holder

// Report passes an event to the connection's logger and OnEvent functions. It does not block.
func (c outboxSide) Report(event Event) { c.events.report(event) }

// Stamp is the first half of a send, for a message that must wait somewhere before it
// goes to the broker, as in package outbox. It checks msg, gives a copy its id and
// times, applies the interceptors and the diverts, and passes the copy to keep. The
// interceptors get keep's result as the send's. It never waits for the broker.
func (c outboxSide) Stamp(ctx context.Context, dest message.Destination, msg *message.Message, keep func(stamped *message.Message) error) (err error) {
	if err := c.checkTarget(dest, msg); err != nil {
		return err
	}
	stamped := c.stamp(msg, dest)
	if len(c.interceptors) > 0 {
		var finish func(error)
		finish, err = c.interceptors.send(ctx, stamped)
		defer func() { finish(err) }()
		if err != nil {
			return err
		}
	}
	if stamped.Destination, err = c.checkRoute(dest, stamped); err != nil {
		return err
	}
	return keep(stamped)
}

// SendStamped is the second half of a send. It stores messages that Stamp has made, on
// any connection, just as they are, and returns what became of each. It writes them
// together and in order, so one may be stored though an earlier one is refused. It waits
// out an outage as Send does. Nobody may change the messages afterwards.
func (c outboxSide) SendStamped(ctx context.Context, stamped []*message.Message) []error {
	errs, closed := make([]error, len(stamped)), c.checkOpen()
	sends, places := make([]outgoing, 0, len(stamped)), make([]int, 0, len(stamped))
	undeclared := map[*resolvedDestination]error{}
	for i, msg := range stamped {
		out, err := c.address(msg)
		if err = cmp.Or(closed, err, undeclared[out.resolved]); err == nil {
			if err = c.ensureDeclared(ctx, out.resolved); err != nil {
				undeclared[out.resolved] = err
			}
		}
		if errs[i] = err; err == nil {
			sends, places = append(sends, out), append(places, i)
		}
	}
	for i, err := range c.storeAll(ctx, sends) {
		errs[places[i]] = err
		c.sent(sends[i], err)
	}
	return errs
}

// address keeps in order the ungrouped messages that one connection has stamped, as it would a session's.
func (c *Connection) address(stamped *message.Message) (outgoing, error) {
	if err := c.validate(stamped, ourLimits); err != nil {
		return outgoing{}, err
	}
	if stamped.ID == "" {
		return outgoing{}, fmt.Errorf("%w: the message has no id; pass it through Stamp first", message.ErrFormat)
	}
	r, err := c.resolve(stamped.Destination)
	if err == nil {
		err = r.carries(stamped)
	}
	if err != nil {
		return outgoing{}, err
	}
	return outgoing{resolved: r, record: r.record(stamped, msgid.Maker(stamped.ID))}, nil
}

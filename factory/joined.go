package factory

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/internal/outboxconn"
	"github.com/anymq-go/anymq/message"
)

// A joined is a connection whose backend keeps its messages in the application's own database.
type joined struct{ conn *Connection }

// Join proves that db is the database that holds this connection's messages, and that
// it may write them. If that is not certain, for any reason, it fails.
func (c outboxSide) Join(ctx context.Context, db backends.SQL) (outboxconn.Joined, error) {
	if ops := c.info.Ops; ops == nil || ops.Join == nil {
		return nil, fmt.Errorf("%w: the %s backend does not keep messages in a database", ErrUnsupported, c.factory.Backend())
	}
	dc := c.conns.Current()
	if !dc.Up() {
		return nil, c.conns.Unavailable(ctx)
	}
	if err := dc.Info.Ops.Join(ctx, db); err != nil {
		return nil, err
	}
	return &joined{c.Connection}, nil
}

// SendStamped stores a message that Stamp has made within tx, a transaction of the joined
// database, which it never ends. History has no record of the send. It returns false, having
// stored nothing, if the destination is temporary or cannot be made sure of at once.
func (j *joined) SendStamped(ctx context.Context, tx backends.SQL, stamped *message.Message) (stored bool, err error) {
	c := j.conn
	out, err := c.address(stamped)
	dc := c.conns.Current()
	if err != nil || !dc.Up() || stamped.Destination.IsTemporary() {
		return false, err
	}
	var needs []*backends.Spec
	if r := out.resolved; r.declaredOn.Load() != dc {
		needs = append(needs, r.spec)
		for sub := range c.factory.subscriptions {
			if sentTo(sub) == r.dest {
				needs = append(needs, c.factory.resolve(sub).spec)
			}
		}
	}
	return dc.Info.Ops.WriteIn(ctx, tx, needs, out.record)
}

// Locking runs work, whose caller holds the joined database's only write lock. With the
// context that work gets, a send or a settlement that would wait for that lock for ever
// fails with ErrInvalidState instead.
func (j *joined) Locking(ctx context.Context, work func(context.Context) error) error {
	var held atomic.Bool
	held.Store(true)
	defer held.Store(false) // the context may outlive work
	j.conn.lockHolders.Add(1)
	defer j.conn.lockHolders.Add(-1)
	return work(context.WithValue(ctx, lockKey{j.conn}, &held))
}

type lockKey struct{ conn *Connection }

func (c *Connection) checkUnlocked(ctx context.Context) error {
	if c.lockHolders.Load() == 0 { // spares each send the search of its context
		return nil
	}
	if held, _ := ctx.Value(lockKey{c}).(*atomic.Bool); held != nil && held.Load() {
		return fmt.Errorf("%w: this call would wait for the database's write lock, which the handler's own transaction holds; "+
			"send with the outbox's Send, and settle by returning an error", ErrInvalidState)
	}
	return nil
}

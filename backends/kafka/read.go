package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/backends/kafka/internal/ackstate"
	"github.com/anymq-go/anymq/backends/kafka/internal/cluster"
	"github.com/anymq-go/anymq/backends/kafka/internal/reader"
	"github.com/anymq-go/anymq/message"
)

// A storeReader is a reader with its place in the connection.
type storeReader struct {
	*reader.Reader
	conn     *conn
	store    store
	alone    bool // no other group reads its topic
	unwatch  func(context.Context)
	closing  sync.Once
	closeErr error
}

// A bookmark is where a subscription stood when its reader was lost. The core
// opens another, which must miss nothing that was sent in between.
type bookmark struct {
	ackStates map[cluster.Partition]*ackstate.State
	at        time.Time
}

const bookmarkLife = 5 * time.Minute

func (c *conn) Read(ctx context.Context, options backends.ReadOptions) (backends.Reader, error) {
	s, err := c.options.storeOf(options.From)
	if err != nil {
		return nil, err
	}
	l, err := c.layoutOf(ctx, s)
	if err != nil {
		return nil, err
	}
	if options.Stale == nil {
		options.Stale = func([]backends.Token) {}
	}
	if options.Excluded == nil {
		options.Excluded = func(bool) {}
	}
	config := reader.Config{
		ReadOptions: options, Cluster: c.cluster, Polls: c.polls, Lookout: c.lookout, Transactor: c.transactor, Report: c.config.Report,
		Main: l.priorityTopics[0], Urgent: s.urgent(), Retry: s.retry(), Address: s.address, Translate: c.translator(s.Spec),
		Group: s.group, Timing: c.options.timing, Keep: s.keep(), Grace: c.options.grace,
	}
	if err := c.position(ctx, s, l, &config); err != nil {
		return nil, err
	}
	opened, err := reader.Open(ctx, config, l.priorityTopics...)
	if err != nil {
		return nil, err
	}

	r := &storeReader{Reader: opened, conn: c, store: s, alone: config.Trim, unwatch: c.watch(s, l)}
	c.mu.Lock()
	closed := c.closed
	c.readers[r] = struct{}{}
	delete(c.bookmarks, s.key())
	c.mu.Unlock()
	if closed {
		return nil, errors.Join(cluster.ErrClosed, r.Close(ctx))
	}
	return r, nil
}

func (c *conn) bookmarkOf(s store) (map[cluster.Partition]*ackstate.State, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	left, found := c.bookmarks[s.key()]
	return left.ackStates, found && time.Since(left.at) < bookmarkLife
}

// position says where a reader starts.
func (c *conn) position(ctx context.Context, s store, l layout, config *reader.Config) (err error) {
	switch left, found := c.bookmarkOf(s); {
	case found:
		config.AckStates = left
	case s.Role == backends.Private:
		config.AckStates, err = c.fromNow(ctx, s, l)
	case s.Role == backends.Shared:
		// The subscription starts afresh unless it has readers, whose group refuses this.
		if config.AckStates, err = c.fromNow(ctx, s, l); err == nil {
			_, err = c.commitOutside(ctx, s, config.AckStates)
		}
	case s.group == "":
		c.mu.Lock()
		defer c.mu.Unlock()
		t := c.temporaries[s.main]
		if t == nil {
			return fmt.Errorf("%w: %v is not this connection's to consume", backends.ErrInvalidDestination, s.Destination)
		}
		config.AckStates, config.Trim = t.ackStates, true
	default:
		config.Trim, err = c.trims(ctx, s, l)
	}
	return err
}

// trims reports whether settled records may be deleted: only from a topic that
// anymq made as a queue, since any other may have readers of its own.
func (c *conn) trims(ctx context.Context, s store, l layout) (bool, error) {
	if !s.isQueue() || !s.trim {
		return false, nil
	}
	kind, err := c.kindOf(ctx, l.priorityTopics[0])
	return kind == queueKind, err
}

// readerOf returns an open reader whose store is wanted, or nil.
func (c *conn) readerOf(wanted func(store) bool) *storeReader {
	c.mu.Lock()
	defer c.mu.Unlock()
	for r := range c.readers {
		if wanted(r.store) {
			return r
		}
	}
	return nil
}

func (r *storeReader) Close(ctx context.Context) error {
	r.closing.Do(func() {
		c, s := r.conn, r.store
		lost := r.Lost()
		lastForRetries := !lost && r.isLastToReadRetries(ctx)
		r.closeErr = r.Reader.Close(ctx)
		ackStates := r.AckStates()
		c.mu.Lock()
		delete(c.readers, r)
		if t := c.temporaries[s.main]; t != nil && s.isQueue() {
			t.ackStates = ackStates
		}
		if lost && s.Destination.Kind() == message.KindSubscription {
			maps.DeleteFunc(c.bookmarks, func(_ storeKey, b bookmark) bool { return time.Since(b.at) >= bookmarkLife })
			c.bookmarks[s.key()] = bookmark{ackStates, time.Now()}
		}
		c.mu.Unlock()
		r.unwatch(ctx)
		if lastForRetries {
			r.reportRetriesLeft(ctx, ackStates)
		}
		if s.Role == backends.Shared && !lost && !c.cluster.Unreachable() {
			ctx, cancel := context.WithTimeout(ctx, c.options.requestTimeout)
			defer cancel()
			_ = c.cluster.DeleteGroup(ctx, s.group) // only the last reader's succeeds, and a leftover expires
		}
	})
	return r.closeErr
}

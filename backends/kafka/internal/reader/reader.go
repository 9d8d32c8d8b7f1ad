// Package reader is the backends.Reader for Kafka. It follows the partitions that
// its group assigns to it, keeps an ack state for each, and commits those in the
// background.
//
//	r, err := reader.Open(ctx, config)
//	entry, err := r.Next()
//
// It hands out nothing beyond the high-water mark that it last committed, so that the next
// owner of a partition knows what a crash may have touched.
package reader

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/backends/driverkit"
	"github.com/anymq-go/anymq/backends/kafka/internal/ackstate"
	"github.com/anymq-go/anymq/backends/kafka/internal/cluster"
	"github.com/anymq-go/anymq/backends/kafka/internal/fetch"
	"github.com/anymq-go/anymq/backends/kafka/internal/group"
	"github.com/anymq-go/anymq/backends/kafka/internal/produce"
	"github.com/anymq-go/anymq/backends/kafka/internal/record"
	"github.com/anymq-go/anymq/message"
)

// These bound the entries that are in flight, which a reader keeps for their release.
const (
	maxInFlight      = 1 << 20
	maxInFlightBytes = 1 << 30
)

// Config describes a reader.
type Config struct {
	backends.ReadOptions
	Cluster    *cluster.Cluster
	Polls      *fetch.Pool
	Lookout    *group.Lookout
	Transactor *produce.Transactor
	Report     func(backends.Event)

	// Main is the destination's topic, and Urgent and Retry name the side topics that it may have.
	Main          *cluster.Topic
	Urgent, Retry string
	// Address is the name by which a record is meant for this store alone.
	Address string
	// Translate, if set, turns a decoded record of another client's format into its message.
	Translate func(*message.Message) *message.Message

	// Group is empty for a reader that takes every partition and stores nothing.
	Group  string
	Timing group.Timing
	Keep   cluster.Keep
	// Grace is how long entries may stay in flight once their partition has to move.
	Grace time.Duration
	// AckStates are where partitions start if the group has no offset for them.
	// Those not listed start at their oldest record. The reader owns them.
	AckStates map[cluster.Partition]*ackstate.State
	// Trim deletes the records that are settled.
	Trim bool
}

// A Reader implements backends.Reader.
type Reader struct {
	config Config
	serial uint64 // orders the readers of one transaction
	member *group.Member
	joined chan struct{} // closed once member is set

	life    context.Context
	end     context.CancelFunc
	running sync.WaitGroup

	commitState

	mu             sync.Mutex
	err            error // why the reader is of no more use
	pause          pauseState
	priorityTopics []*priorityTopic // urgent, retry, main
	partitions     map[cluster.Partition]*partition
	purges         []group.Purge
	inFlight       map[backends.Token]*entry
	inFlightBytes  int
	lastToken      backends.Token
	awaited        bool // Next found nothing, so Wake is owed
}

var serials atomic.Uint64

// Open returns a reader that its group has admitted. Priority topics are the destination's
// topics, as Refresh takes them.
func Open(ctx context.Context, config Config, priorityTopics ...*cluster.Topic) (*Reader, error) {
	r := &Reader{
		config: config, serial: serials.Add(1), joined: make(chan struct{}),
		commitState: commitState{unsaved: make(chan struct{}, 1), commitNow: make(chan struct{}, 1), delivering: make(chan struct{}, 1)},
		partitions:  map[cluster.Partition]*partition{}, inFlight: map[backends.Token]*entry{}, awaited: true,
	}
	r.life, r.end = context.WithCancel(config.Cluster.Context())
	r.Refresh(priorityTopics...)
	if r.grouped() {
		member, err := group.Join(ctx, group.Config{
			Cluster: config.Cluster, Lookout: config.Lookout, Group: config.Group, Timing: config.Timing, Protocols: r.protocols(config.Claim),
			Interest: r.interest, Assigned: r.assigned, Resting: r.resting, Renewed: r.renewed, Lost: r.fail,
		})
		if err != nil {
			r.stop()
			return nil, err
		}
		r.mu.Lock()
		r.member = member
		r.mu.Unlock()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	close(r.joined)
	r.spawnLocked(r.keepSaved)
	r.spawnLocked(r.keepFresh)
	r.spawnLocked(produce.Watchdog{
		Transactor: config.Transactor, Group: config.Group, Watched: r.watched,
		Report: func(err error) { r.report(backends.Fault, err) },
	}.Run)
	if config.Trim {
		r.spawnLocked(r.keepTrimmed)
	}
	return r, nil
}

func (r *Reader) report(kind backends.EventKind, err error) {
	r.config.Report(backends.Event{Kind: kind, Destination: r.config.From.Destination, Err: err})
}

func (r *Reader) watched() (owned []cluster.Partition, loading bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for id, p := range r.partitions {
		if !p.priorityTopic.follower.Idle(id) {
			owned = append(owned, id)
		}
		loading = loading || p.ackState == nil && r.grouped()
	}
	return owned, loading
}

// resting reports whether the reader has nothing in flight, at hand or uncommitted.
func (r *Reader) resting() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, p := range r.partitions {
		if p.head() != nil {
			return false
		}
	}
	return len(r.inFlight) == 0 && r.saved >= r.edits
}

func (r *Reader) grouped() bool { return r.config.Group != "" }

// spawnLocked runs work until the reader ends.
func (r *Reader) spawnLocked(work func(context.Context) error) {
	if r.err != nil {
		return
	}
	r.running.Add(1)
	started := r.config.Cluster.Go(func(context.Context) {
		defer r.running.Done()
		if err := work(r.life); err != nil && r.life.Err() == nil {
			r.fail(err)
		}
	})
	if !started {
		r.running.Done()
	}
}

func (r *Reader) fail(cause error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return
	}
	if topic, deleted := errors.AsType[cluster.NoTopicError](cause); deleted {
		r.report(backends.Lost, fmt.Errorf("anymq: the Kafka topic %q was deleted, with any messages that it held", string(topic)))
		cause = fmt.Errorf("%w: %s", backends.ErrUnavailable, cause.Error()) // so that the core declares it again
	}
	r.err = cause
	r.end()
	r.announceLocked()
	r.reportStale(r.inFlight)
	r.config.Wake()
	if member := r.member; member != nil { // others need not wait for the core to close it
		member.Leave(r.life)
	}
}

var errClosed = fmt.Errorf("%w: the reader is closed", backends.ErrUnavailable)

func (r *Reader) stop() {
	r.mu.Lock()
	if r.err == nil {
		r.err = errClosed
	}
	if r.pause.timer != nil {
		r.pause.timer.Stop()
	}
	r.announceLocked()
	r.mu.Unlock()
	r.end()
	r.running.Wait()
}

func (r *Reader) announceLocked() {
	if r.progress != nil {
		close(r.progress)
		r.progress = nil
	}
}

func (r *Reader) wakeLocked() {
	if r.awaited {
		r.awaited = false
		r.config.Wake()
	}
}

func (r *Reader) renewed() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.wakeLocked()
}

// Lost reports whether the reader has failed in a way that makes the core open another.
func (r *Reader) Lost() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return errors.Is(r.err, backends.ErrUnavailable) && !errors.Is(r.err, errClosed)
}

// Next returns the oldest entry at hand, from the urgent topic first.
func (r *Reader) Next() (backends.Entry, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.err != nil {
		return backends.Entry{}, r.err
	}
	if r.grouped() && !r.member.Current() {
		r.awaited = true
		return backends.Entry{}, nil
	}
	var full *partition
	expected := false
	for _, l := range r.priorityTopics {
		var oldest *entry
		coming := false // urgent entries are known to be on their way
		for _, p := range l.partitions {
			e := p.head()
			switch {
			case p.leaving != nil:
			case e == nil:
				coming = coming || p.position < p.backlog
			case p.stalled() || len(p.released) == 0 && (len(r.inFlight) >= maxInFlight || r.inFlightBytes >= maxInFlightBytes):
				full = p
			case e.offset >= p.highWater:
				expected, coming = true, coming || e.offset < p.backlog
				r.extendLocked(p, true)
			case (oldest == nil || e.ready < oldest.ready) && !r.backloggedLocked(p):
				oldest = e
			}
		}
		if oldest != nil {
			r.reportFullLocked(full)
			return r.handOutLocked(oldest), nil
		}
		if coming {
			break
		}
	}
	r.awaited = true
	if full == nil || expected {
		return backends.Entry{}, nil
	}
	for _, l := range r.priorityTopics {
		l.refillLocked()
	}
	return backends.Entry{}, r.errFullLocked(full)
}

// reportFullLocked tells of a partition that has stopped while others go on, which the core cannot see.
func (r *Reader) reportFullLocked(p *partition) {
	if p == nil || time.Since(p.reportedAt) < time.Minute {
		return
	}
	p.reportedAt = time.Now()
	r.report(backends.Stalled, r.errFullLocked(p))
}

func (r *Reader) errFullLocked(p *partition) error {
	err := fmt.Errorf("%w: Kafka partition %v cannot track more than its %d unsettled messages, scattered as they are; settle the oldest",
		backends.ErrFull, p.id, p.inFlight)
	var oldest *entry
	for _, e := range r.inFlight {
		if e.partition == p && (oldest == nil || e.offset < oldest.offset) {
			oldest = e
		}
	}
	if oldest != nil && oldest.message().GroupID != "" {
		return fmt.Errorf("%w, which is of the group %q", err, oldest.message().GroupID)
	}
	return err
}

// backloggedLocked asks whether the core has all that it wants of a partition. One that
// it has is not fetched, and leaves its share of the prefetch to the others.
func (r *Reader) backloggedLocked(p *partition) bool {
	backlogged := r.config.Backlogged != nil && p.number() > 0 && r.config.Backlogged(p.number())
	if l := p.priorityTopic; backlogged != p.backlogged {
		p.backlogged, l.fetchPaused = backlogged, true
		l.refillLocked()
	}
	return backlogged
}

func (r *Reader) handOutLocked(e *entry) backends.Entry {
	p := e.partition
	p.pop()
	p.inFlight++
	p.handed = max(p.handed, e.offset+1)
	r.lastToken++
	r.inFlight[r.lastToken] = e
	r.inFlightBytes += e.size
	driverkit.Notify(r.delivering)
	if p.highWater-p.handed < p.window/2 {
		r.extendLocked(p, false)
	}
	p.priorityTopic.refillLocked()

	m := e.message()
	if r.config.Translate != nil {
		m = r.config.Translate(m)
	}
	mark, suspect := p.ackState.At(e.offset), e.offset < p.suspectBelow
	return backends.Entry{
		Message: record.Shift(m, -r.config.Transactor.Clock().Skew()), Token: r.lastToken, Partition: p.number(),
		Attempts: mark.Attempts, Redelivered: mark.Seen || mark.Attempts > 0 || suspect, Suspect: suspect,
	}
}

var errStale = fmt.Errorf("%w: the message's partition has passed to another consumer, or the message is settled", backends.ErrStale)

// Settle records a settlement in its partition's ack state.
func (r *Reader) Settle(s backends.Settlement) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	e := r.inFlight[s.Token]
	if e == nil || e.staged || r.err != nil {
		return errStale
	}
	p := e.partition
	old, mark := p.ackState.At(e.offset), ackstate.Settled
	if s.Action != backends.Ack {
		mark = ackstate.Mark{Attempts: max(s.Attempts, 0), Seen: old.Seen || s.Action == backends.Release && s.Seen}
	}
	if mark != old {
		if p.bounded && !p.fits(e.from, e.offset+1, mark) {
			return errNoRoom(p)
		}
		p.set(e.from, e.offset+1, mark)
		r.edits++
		r.markDirtyLocked(p)
	}
	if s.Action != backends.Count {
		r.endInFlightLocked(s.Token, e)
	}
	if s.Action == backends.Release {
		p.requeue(e)
	}
	if p.head() != nil {
		r.wakeLocked()
	}
	return nil
}

func errNoRoom(p *partition) error {
	return fmt.Errorf("%w: Kafka partition %v has too many gaps between its settled messages to record another; settle the oldest first",
		backends.ErrFull, p.id)
}

// endInFlightLocked ends an entry's time in flight.
func (r *Reader) endInFlightLocked(token backends.Token, e *entry) {
	wasFull := len(r.inFlight) >= maxInFlight || r.inFlightBytes >= maxInFlightBytes
	delete(r.inFlight, token)
	r.inFlightBytes -= e.size
	p := e.partition
	if p.inFlight--; p.inFlight == 0 && p.leaving != nil {
		driverkit.Notify(p.leaving)
	}
	if p.skipGap() {
		r.markDirtyLocked(p)
	}
	if wasFull {
		r.wakeLocked()
	}
}

// Flush waits until the broker has every earlier settlement.
func (r *Reader) Flush(ctx context.Context) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for target := r.edits; r.grouped() && r.saved < target; {
		if r.err != nil {
			return fmt.Errorf("%w: %s", backends.ErrStale, r.err.Error())
		}
		if ctx.Err() != nil {
			return cluster.Ended(ctx, nil)
		}
		if r.progress == nil {
			r.progress = make(chan struct{})
		}
		progress := r.progress
		driverkit.Notify(r.unsaved)
		driverkit.Notify(r.commitNow)
		r.mu.Unlock()
		select {
		case <-progress:
		case <-ctx.Done():
		}
		r.mu.Lock()
	}
	return nil
}

// Close commits the ack states and leaves the group.
func (r *Reader) Close(ctx context.Context) error {
	if !r.grouped() {
		r.stop()
		return nil
	}
	// Beyond this the group has dropped the member, and would refuse the commit.
	ctx, cancel := context.WithTimeout(ctx, r.config.Timing.Session)
	defer cancel()
	err := r.commitAndStop(ctx)
	r.member.Leave(ctx)
	return err
}

// AckStates returns a copy of the ack states, from which another reader can go on.
func (r *Reader) AckStates() map[cluster.Partition]*ackstate.State {
	r.mu.Lock()
	defer r.mu.Unlock()
	ackStates := map[cluster.Partition]*ackstate.State{}
	for id, l := range r.config.AckStates {
		ackStates[id] = l.Clone()
	}
	for id, p := range r.partitions {
		if p.ackState != nil {
			ackStates[id] = p.ackState.Clone()
		}
	}
	return ackStates
}

// InFlight returns the offsets that are in flight, by partition.
func (r *Reader) InFlight() map[cluster.Partition]map[int64]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	inFlight := map[cluster.Partition]map[int64]bool{}
	if r.err != nil {
		return inFlight
	}
	for _, e := range r.inFlight {
		if inFlight[e.partition.id] == nil {
			inFlight[e.partition.id] = map[int64]bool{}
		}
		inFlight[e.partition.id][e.offset] = true
	}
	return inFlight
}

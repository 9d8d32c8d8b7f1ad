package reader

import (
	"fmt"
	"slices"
	"time"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/backends/kafka/internal/ackstate"
	"github.com/anymq-go/anymq/backends/kafka/internal/cluster"
	"github.com/anymq-go/anymq/backends/kafka/internal/fetch"
	"github.com/anymq-go/anymq/backends/kafka/internal/record"
)

const (
	minFetch = 128 << 10
	maxFetch = 4 << 20
	// maxReadAhead is how many times Prefetch fast consumers may have at hand.
	maxReadAhead = 4
	// entryOverhead is roughly what a decoded message takes beyond its record.
	entryOverhead = 512
)

// A priorityTopic is one of a destination's topics. Each has its own prefetch, so that a
// backlog in one does not hide the other.
type priorityTopic struct {
	reader      *Reader
	topic       *cluster.Topic // as it was first seen
	width       int
	follower    *fetch.Follower
	partitions  []*partition // those that are loaded
	fetchPaused bool         // the follower was told to stop
	typical     int          // the size of a recent record
}

// hasRoomLocked reports whether the priority topic's prefetch has room for another fetch. A
// partition that cannot supply does not count, or it would starve the others.
func (l *priorityTopic) hasRoomLocked() bool {
	count, bytes := 0, 0
	for _, p := range l.partitions {
		if p.wanted() {
			count, bytes = count+len(p.fresh), bytes+p.freshBytes
		}
	}
	return count == 0 || count < l.readAheadLocked() && bytes < l.reader.config.PrefetchBytes/2
}

// readAheadLocked returns how many entries should be at hand when a fetch starts. Prefetch
// would not last fast consumers until its end, so they get what they take in a few commits.
func (l *priorityTopic) readAheadLocked() int {
	prefetch, taken := l.reader.config.Prefetch, 0
	for _, p := range l.partitions {
		taken += int(max(p.window-minWindow, 0))
	}
	return min(max(taken, prefetch), maxReadAhead*prefetch)
}

func (l *priorityTopic) refillLocked() {
	if l.fetchPaused && l.hasRoomLocked() {
		l.fetchPaused = false
		l.follower.Wake()
	}
}

// Wants implements fetch.Sink.
func (l *priorityTopic) Wants() (map[int32]int64, int) {
	r := l.reader
	r.mu.Lock()
	defer r.mu.Unlock()
	if l.fetchPaused = !l.hasRoomLocked(); l.fetchPaused {
		return nil, 0
	}
	from := map[int32]int64{}
	for _, p := range l.partitions {
		if p.stalled() {
			l.fetchPaused = true // so that its next delivery asks again
		} else if p.wanted() {
			from[p.id.Index] = p.position
		}
	}
	// A broker sends whole batches, so a fetch much smaller than one saves nothing.
	size := min(max(min(max(2*r.config.Prefetch, l.readAheadLocked()), maxFetch)*l.typical, minFetch), maxFetch)
	return from, min(size, r.config.PrefetchBytes/2*l.typical/(l.typical+entryOverhead))
}

// Take implements fetch.Sink. The chunks come into view together, so that Next
// finds the oldest among them.
func (l *priorityTopic) Take(chunks []fetch.Chunk) {
	r := l.reader
	entries := make([][]*entry, len(chunks))
	for i, chunk := range chunks { // off the lock that Next needs
		entries[i] = r.entriesOf(chunk)
	}
	var admitted []*entry
	r.mu.Lock()
	for i, chunk := range chunks {
		switch p := r.partitions[chunk.Partition]; {
		case p == nil || p.ackState == nil || p.position != chunk.From || r.err != nil:
		case chunk.Moved:
			r.relocateLocked(p, chunk)
		default:
			known := len(p.fresh)
			r.admitLocked(p, entries[i], chunk.Next)
			admitted = append(admitted, p.fresh[known:]...)
		}
	}
	r.mu.Unlock()
	r.decodeSoon(admitted)
}

func (r *Reader) entriesOf(chunk fetch.Chunk) []*entry {
	entries, now := make([]*entry, 0, len(chunk.Records)), time.Now()
	for _, fetched := range chunk.Records {
		if !record.For(fetched, r.config.Address) {
			continue
		}
		e := &entry{raw: fetched, offset: fetched.Offset, size: fetched.Size() + entryOverhead, ready: now.UnixNano()}
		if ready := record.Ready(fetched); ready.Before(now) { // a fast clock must not starve its partition
			e.ready = ready.UnixNano()
		} else if record.Due(fetched).Sub(now) > time.Second { // if this clock is slow, the core would hold it back
			r.config.Transactor.Clock().SyncAt(r.life, chunk.Partition)
		}
		entries = append(entries, e)
	}
	return entries
}

// admitLocked adds the entries that lie between a partition's position and next.
func (r *Reader) admitLocked(p *partition, entries []*entry, next int64) {
	base, bytes := p.ackState.Base(), 0
	for _, e := range entries {
		bytes += e.size - entryOverhead
		e.partition, e.from, p.cursor = p, p.cursor, e.offset+1
		if p.ackState.At(e.offset).Settled {
			p.set(e.from, e.offset+1, ackstate.Settled)
			continue
		}
		p.fresh, p.freshBytes = append(p.fresh, e), p.freshBytes+e.size
	}
	if len(entries) > 0 {
		p.priorityTopic.typical = bytes / len(entries)
	}
	p.position = next
	if base := p.ackState.Base(); base > p.position { // no need to fetch what is settled
		p.position, p.cursor = base, base
	}
	if p.skipGap() || p.ackState.Base() != base {
		r.markDirtyLocked(p)
	}
	if len(p.fresh) > 0 || p.backlog > 0 {
		r.wakeLocked()
	}
}

// relocateLocked follows a log that no longer holds the partition's position.
func (r *Reader) relocateLocked(p *partition, chunk fetch.Chunk) {
	lost := func(format string, args ...any) { r.report(backends.Lost, fmt.Errorf(format, args...)) }
	if chunk.Next > chunk.From {
		if open := p.ackState.Open(chunk.From, chunk.Next); open > 0 {
			lost("anymq: Kafka deleted up to %d unread messages, at offsets %d to %d of partition %v; raise the topic's retention",
				open, chunk.From, chunk.Next-1, p.id)
		}
		p.set(p.cursor, chunk.Next, ackstate.Settled)
		p.position, p.cursor = chunk.Next, chunk.Next
		r.markDirtyLocked(p)
		return
	}
	lost("anymq: Kafka partition %v was cut short before offset %d, so messages may be lost; reading it again from offset %d", p.id, chunk.From, chunk.Next)
	r.makeStaleLocked(p)
	p.staged = nil
	r.startLocked(p, ackstate.New(chunk.Next), 0)
}

var _ fetch.Sink = (*priorityTopic)(nil)

// Refresh tells the reader of its topics as they are now: a side topic can
// appear, and any topic can gain partitions. Other topics are ignored.
func (r *Reader) Refresh(topics ...*cluster.Topic) {
	// Commits and trims go by name, so the old offsets would pass over the new topic's records.
	if i := slices.IndexFunc(topics, r.replaced); i >= 0 {
		r.fail(cluster.NoTopicError(topics[i].Name))
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	changed, order := false, []string{r.config.Urgent, r.config.Retry, r.config.Main.Name}
	for _, topic := range topics {
		if topic.Err != nil || !slices.Contains(order, topic.Name) {
			continue
		}
		l := r.priorityTopicLocked(topic.Name)
		if l == nil {
			l = &priorityTopic{reader: r, topic: topic, typical: 1 << 10}
			l.follower = fetch.NewFollower(r.config.Polls, topic, l)
			r.priorityTopics = append(r.priorityTopics, l)
			slices.SortFunc(r.priorityTopics, func(a, b *priorityTopic) int {
				return slices.Index(order, a.topic.Name) - slices.Index(order, b.topic.Name)
			})
			r.spawnLocked(l.follower.Run)
		}
		if len(topic.Leaders) > l.width {
			if l.width > 0 && r.config.From.GroupOrder {
				r.report(backends.Fault, fmt.Errorf(
					"anymq: the Kafka topic %q has gained partitions, so a group's next messages may overtake any that are waiting", topic.Name))
			}
			l.width, changed = len(topic.Leaders), true
		}
	}
	switch {
	case !changed:
	case !r.grouped():
		var all []cluster.Partition
		for _, l := range r.priorityTopics {
			for index := range l.width {
				all = append(all, cluster.Partition{Topic: l.topic.Name, Index: int32(index)})
			}
		}
		r.gainLocked(all)
	case r.member != nil:
		r.member.Rejoin()
	}
}

// Follows reports whether the reader has seen a topic to exist.
func (r *Reader) Follows(topic string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.priorityTopicLocked(topic) != nil
}

// replaced reports whether a topic has taken the name of one that the reader follows.
func (r *Reader) replaced(topic *cluster.Topic) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	l := r.priorityTopicLocked(topic.Name)
	return l != nil && topic.Err == nil && topic.ID != l.topic.ID
}

func (r *Reader) priorityTopicLocked(topic string) *priorityTopic {
	for _, l := range r.priorityTopics {
		if l.topic.Name == topic {
			return l
		}
	}
	return nil
}

package reader

import (
	"slices"
	"time"

	"github.com/anymq-go/anymq/backends/kafka/internal/ackstate"
	"github.com/anymq-go/anymq/backends/kafka/internal/cluster"
)

// A partition is one that the reader owns. The reader's lock guards it.
type partition struct {
	id            cluster.Partition
	priorityTopic *priorityTopic
	bounded       bool            // its ack state must fit an offset's metadata
	ackState      *ackstate.State // nil until it is loaded
	staged        *ackstate.State // what ack state becomes if the open transaction commits
	dirty         bool            // ack state differs from the broker's
	mayExpire     bool            // a transaction committed it last, so its offset can expire
	trimmed       int64

	position   int64 // the next offset to fetch
	cursor     int64 // where the next entry starts
	fresh      []*entry
	freshBytes int
	released   []*entry // the oldest last
	inFlight   int
	backlog    int64 // where an urgent partition ended when it was gained, while that is awaited

	backlogged bool      // the core wanted no more of it, when it was last asked
	reportedAt time.Time // when it was last reported as full
	highWaterState

	// leaving is set while the partition is being given up, and is signalled when
	// nothing is in flight or it is to stay after all.
	leaving chan struct{}
	gone    bool // it is too late to stay
}

// number is the partition's in an Entry. Only the main topic has groups that could be slow.
func (p *partition) number() int {
	if l := p.priorityTopic; l.width > 1 && l.topic.Name == l.reader.config.Main.Name {
		return int(p.id.Index) + 1
	}
	return 0
}

// wanted reports whether the partition is to be fetched, room permitting.
func (p *partition) wanted() bool {
	return p.leaving == nil && !p.stalled() && (!p.backlogged || p.head() == nil)
}

func (p *partition) head() *entry {
	if n := len(p.released); n > 0 {
		return p.released[n-1]
	}
	if len(p.fresh) > 0 {
		return p.fresh[0]
	}
	return nil
}

func (p *partition) pop() {
	if n := len(p.released); n > 0 {
		p.released[n-1] = nil
		p.released = p.released[:n-1]
		return
	}
	p.freshBytes -= p.fresh[0].size
	p.fresh[0] = nil
	p.fresh = p.fresh[1:]
}

// stalled reports whether the next entry would lengthen an ack state that is short of
// room. Entries that it already covers still flow, as settling them makes room.
func (p *partition) stalled() bool {
	return p.bounded && p.ackState.Crowded() && len(p.released) == 0 && len(p.fresh) > 0 && p.fresh[0].offset >= p.ackState.Extent()
}

func (p *partition) fits(from, to int64, mark ackstate.Mark) bool {
	return p.ackState.Fits(from, to, mark) && (p.staged == nil || p.staged.Fits(from, to, mark))
}

func (p *partition) set(from, to int64, mark ackstate.Mark) {
	p.ackState.Set(from, to, mark)
	if p.staged != nil {
		p.staged.Set(from, to, mark)
	}
}

func (p *partition) markSeen(e *entry) {
	p.set(e.from, e.offset+1, ackstate.Mark{Seen: true, Attempts: p.ackState.At(e.offset).Attempts})
}

// requeue puts an entry that was in flight back in its place.
func (p *partition) requeue(e *entry) {
	i, _ := slices.BinarySearchFunc(p.released, e, func(a, b *entry) int { return int(b.offset - a.offset) })
	p.released = slices.Insert(p.released, i, e)
}

// skipGap settles the offsets after the last entry once all before them are
// settled, so that an idle group shows no lag. It reports whether it did.
func (p *partition) skipGap() bool {
	if p.cursor >= p.position || p.ackState.Base() < p.cursor {
		return false
	}
	p.set(p.cursor, p.position, ackstate.Settled)
	p.cursor = p.position
	return true
}

// dropBelow settles the offsets below floor, apart from the entries in spared.
func (p *partition) dropBelow(floor int64, spared []*entry) {
	slices.SortFunc(spared, func(a, b *entry) int { return int(a.offset - b.offset) })
	from := p.ackState.Base()
	for _, e := range spared {
		p.set(from, min(e.from, floor), ackstate.Settled)
		from = e.offset + 1
	}
	p.set(from, floor, ackstate.Settled)

	p.released = slices.DeleteFunc(p.released, func(e *entry) bool { return e.offset < floor })
	p.fresh = slices.DeleteFunc(p.fresh, func(e *entry) bool {
		if e.offset < floor {
			p.freshBytes -= e.size
		}
		return e.offset < floor
	})
	p.position, p.cursor = max(p.position, floor), max(p.cursor, floor)
	p.handed, p.lastHanded = max(p.handed, floor), max(p.handed, floor)
}

// A highWaterState keeps a partition's committed high-water mark ahead of its deliveries.
type highWaterState struct {
	handed       int64 // the offset after the last that was handed out
	highWater    int64 // what the broker is sure to know may be handed out
	suspectBelow int64 // the last owner's high-water mark, if it did not close
	window       int64 // how far ahead of handed to put the high-water mark
	extending    bool  // a commit has been asked for
	heldUp       bool  // a delivery has had to wait for it
	lastHanded   int64 // as of measuredAt
	measuredAt   time.Time
}

// The high-water mark rides ahead by a few commits' worth of entries: far enough that
// commits never hold deliveries up, and near enough that a crash casts suspicion
// on few.
const (
	minWindow     = 16
	maxWindow     = 1 << 15
	windowCommits = 4
)

// nextHighWater adapts the window to the rate of deliveries, given how long a commit
// takes, and returns the high-water mark to commit.
func (p *partition) nextHighWater(now time.Time, cycle time.Duration) int64 {
	elapsed := max(now.Sub(p.measuredAt), cycle)
	window := int64(float64(p.handed-p.lastHanded) * windowCommits * float64(cycle) / float64(elapsed))
	switch {
	case p.heldUp:
		window = max(window, p.window*4)
	case elapsed < time.Second:
		window = max(window, p.window*3/4)
	}
	p.window = min(max(window, minWindow), maxWindow)
	p.lastHanded, p.measuredAt, p.heldUp = p.handed, now, false

	next := p.position
	if len(p.fresh) > 0 {
		next = p.fresh[0].offset
	}
	return max(next+p.window, p.suspectBelow)
}

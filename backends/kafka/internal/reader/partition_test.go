package reader

import (
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/anymq-go/anymq/backends/kafka/internal/ackstate"
	"github.com/anymq-go/anymq/backends/kafka/internal/fetch"
	"github.com/anymq-go/anymq/message"
)

// fetched returns a partition that holds a record at every other offset, as one
// that was sent to in transactions does.
func fetched(records int64) *partition {
	p := &partition{ackState: ackstate.New(0), bounded: true, highWaterState: highWaterState{window: minWindow}}
	for i := range records {
		p.fresh = append(p.fresh, &entry{partition: p, from: p.cursor, offset: 2 * i, size: 1})
		p.cursor, p.freshBytes = 2*i+1, p.freshBytes+1
	}
	p.position = 2 * records
	return p
}

func TestTrailingMarkerIsSkippedOnlyOnceAllElseIsSettled(t *testing.T) {
	p := fetched(1)
	if p.skipGap() {
		t.Error("the marker was skipped ahead of an open record, which splits the ack state")
	}
	if p.set(0, 1, ackstate.Settled); !p.skipGap() || p.ackState.Base() != 2 {
		t.Errorf("Base is %d, want 2", p.ackState.Base())
	}
}

func TestPurgeSparesWhatIsOutAndWhatCameLater(t *testing.T) {
	p := fetched(5)
	p.pop()
	inFlight := p.head()
	p.pop()
	p.dropBelow(7, []*entry{inFlight})
	for offset, want := range map[int64]bool{0: true, 2: false, 4: true, 6: true, 8: false} {
		if got := p.ackState.At(offset).Settled; got != want {
			t.Errorf("offset %d: Settled is %t", offset, got)
		}
	}
	if len(p.fresh) != 1 || p.freshBytes != 1 || p.head().offset != 8 {
		t.Errorf("%d entries are left, want the one at offset 8", len(p.fresh))
	}
}

func TestReachFollowsTheRateOfDeliveries(t *testing.T) {
	const cycle = 10 * time.Millisecond
	p, now := fetched(0), time.Now()
	p.measuredAt = now
	deliver := func(n int64, over time.Duration) (ahead int64) {
		now, p.handed, p.position = now.Add(over), p.handed+n, p.position+n
		return p.nextHighWater(now, cycle) - p.handed
	}
	if ahead := deliver(1000, cycle); ahead != 1000*windowCommits {
		t.Errorf("at 1,000 a commit the high-water mark is %d ahead", ahead)
	}
	if ahead := deliver(1, time.Second); ahead != minWindow {
		t.Errorf("when idle the high-water mark is %d ahead", ahead)
	}
	if p.suspectBelow = 9000; deliver(0, cycle) != p.suspectBelow-p.handed {
		t.Error("the high-water mark fell below the last owner's")
	}
}

func TestEntriesAreDecodedOnceAndLetGoOfTheirFetch(t *testing.T) {
	p := fetched(1000)
	for _, e := range p.fresh {
		e.partition, e.raw = p, fetch.Record{Record: &sarama.Record{Value: []byte("body")}}
	}
	var ahead sync.WaitGroup
	ahead.Go(func() { decodeAll(p.fresh) })
	var taken []*message.Message
	for _, e := range p.fresh[:500] {
		taken = append(taken, e.message())
	}
	ahead.Wait()
	for i, e := range p.fresh {
		if e.raw.Record != nil || e.decoded.RawBody() != "body" || i < len(taken) && taken[i] != e.decoded {
			t.Fatalf("entry %d has the record %v and the message %v", i, e.raw.Record, e.decoded)
		}
	}
}

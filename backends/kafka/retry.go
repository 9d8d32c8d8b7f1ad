package kafka

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/backends/kafka/internal/ackstate"
	"github.com/anymq-go/anymq/backends/kafka/internal/cluster"
)

// routeRetry says where the copy of a failed message goes. If other clients may read the
// destination's topic, it goes aside to the retry topic, and is addressed to its store.
func (c *conn) routeRetry(to *backends.Spec) (only string, aside bool, err error) {
	r := c.readerOf(func(s store) bool { return s.key() == storeKey{to.Destination, to.Role} })
	switch {
	case r == nil:
		return "", false, fmt.Errorf("%w: this connection no longer consumes %v", backends.ErrUnsupported, to.Destination)
	case r.alone:
		return "", false, nil
	case c.config.NeverCreate && !r.Follows(r.store.retry()):
		return "", false, fmt.Errorf("%w: create is never, and there is no Kafka topic %q for retries to wait in", backends.ErrUnsupported, r.store.retry())
	default:
		return r.store.address, true, nil
	}
}

// isLastToReadRetries reports whether the reader follows a retry topic that no other member of its group is known to.
func (r *storeReader) isLastToReadRetries(ctx context.Context) bool {
	if r.store.Role != backends.Durable || r.store.group == "" || !r.Follows(r.store.retry()) || r.conn.cluster.Unreachable() {
		return false
	}
	group, err := r.conn.cluster.DescribeGroup(ctx, r.store.group)
	if err != nil {
		return true
	}
	readers := 0
	for _, member := range group.Members {
		if interest, err := member.GetMemberMetadata(); err == nil && interest != nil && slices.Contains(interest.Topics, r.store.retry()) {
			readers++
		}
	}
	return readers <= 1
}

// reportRetriesLeft is for a rollback, after which they would wait in silence.
func (r *storeReader) reportRetriesLeft(ctx context.Context, ackStates map[cluster.Partition]*ackstate.State) {
	ctx, cancel := context.WithTimeout(ctx, r.conn.options.requestTimeout)
	defer cancel()
	partitions := slices.DeleteFunc(slices.Collect(maps.Keys(ackStates)), func(p cluster.Partition) bool { return p.Topic != r.store.retry() })
	ends, _ := r.conn.cluster.Offsets(ctx, partitions, cluster.End) // without them, the offsets that have a mark still count
	var left int64
	for _, p := range partitions {
		left += ackStates[p].Open(ackStates[p].Base(), max(ends[p], ackStates[p].Extent()))
	}
	if left > 0 {
		r.conn.config.Report(backends.Event{Kind: backends.Stalled, Destination: r.store.Destination, Err: fmt.Errorf(
			"anymq: up to %d retries are left in the Kafka topic %q, which no other connection reads. They come to the next consumer, "+
				"unless it has anymq's first release; if you are rolling back, run a newer one until they are done", left, r.store.retry())})
	}
}

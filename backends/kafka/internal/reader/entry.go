package reader

import (
	"context"
	"slices"
	"sync"

	"github.com/anymq-go/anymq/backends/kafka/internal/fetch"
	"github.com/anymq-go/anymq/backends/kafka/internal/record"
	"github.com/anymq-go/anymq/message"
)

// An entry is a fetched message. It stands for the offsets from the record before
// it up to its own, so that transaction markers and others' records cost the
// ack state nothing.
type entry struct {
	partition    *partition
	from, offset int64
	ready        int64 // orders the heads of different partitions
	size         int
	staged       bool // in a transaction that is being committed

	// Whoever comes first decodes it, with or without the reader's lock.
	decoding sync.Once
	raw      fetch.Record
	decoded  *message.Message
}

func (e *entry) message() *message.Message {
	e.decoding.Do(func() { e.decoded, e.raw = record.Decode(e.partition.id, e.raw), fetch.Record{} })
	return e.decoded
}

// decodeAll starts from the last, so that it shares the work with Next.
func decodeAll(entries []*entry) {
	for _, e := range slices.Backward(entries) {
		e.message()
	}
}

// decodeSoon does not leave entries raw, as each keeps its whole response in memory. Many
// are decoded on another goroutine, so that the next fetch need not wait for them.
func (r *Reader) decodeSoon(entries []*entry) {
	const few = 16
	if len(entries) <= few {
		decodeAll(entries)
	} else {
		r.config.Cluster.Go(func(context.Context) { decodeAll(entries) })
	}
}

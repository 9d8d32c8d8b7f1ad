// Package fetch reads committed records from Kafka partitions: once, with Read,
// or for as long as a Sink wants them, with a Follower.
//
//	chunk, err := fetch.Read(ctx, c, partition, offset, 1<<20, &gauge)
//
// Records come in offset order, without transaction markers or aborted records.
// Nothing is buffered here.
package fetch

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/anymq-go/anymq/backends/kafka/internal/cluster"
)

// A Record is a fetched record. Its bytes share the memory of the whole response.
type Record struct {
	*sarama.Record
	Offset int64
	Time   time.Time
}

// Size is roughly the memory that a record's contents take.
func (r Record) Size() int {
	size := len(r.Key) + len(r.Value) + 64
	for _, header := range r.Headers {
		size += len(header.Key) + len(header.Value)
	}
	return size
}

// A Chunk holds all the records of a partition in [From, Next).
type Chunk struct {
	Partition  cluster.Partition
	From, Next int64
	Records    []Record
	// Moved says that From is not in the log, and that Next is the log's start.
	// That is below From if the log has lost its end, whether or not it has grown again.
	Moved bool

	epochStarts []epochStart
}

// Read fetches from one partition without waiting. It returns about maxBytes,
// and at least one record if there is any.
func Read(ctx context.Context, c *cluster.Cluster, p cluster.Partition, from int64, maxBytes int, gauge *Gauge) (Chunk, error) {
	chunk := Chunk{Partition: p, From: from, Next: from}
	err := c.OnLeaders(ctx, []cluster.Partition{p}, func(addr string, _ []cluster.Partition) error {
		return request(ctx, c, addr, positions{p: from}, gauge.ask(maxBytes),
			func(got []Chunk) { chunk = gauge.fit(got, maxBytes)[0] })
	})
	return chunk, err
}

// positions are the offsets from which partitions are to be read.
type positions = map[cluster.Partition]int64

// request makes one fetch that does not wait, and passes on its chunks.
func request(ctx context.Context, c *cluster.Cluster, addr string, from positions, maxBytes int, take func([]Chunk)) error {
	response, err := send(ctx, c, addr, from, maxBytes, 0)
	if err != nil {
		return err
	}
	return deliver(ctx, c, addr, from, maxBytes, response, take)
}

func send(ctx context.Context, c *cluster.Cluster, addr string, from positions, maxBytes int, wait time.Duration) (*sarama.FetchResponse, error) {
	// Version 10 is the first that allows zstd.
	fetch := &sarama.FetchRequest{
		Version: 10, MaxWaitTime: int32(wait.Milliseconds()), MinBytes: 1, MaxBytes: int32(maxBytes),
		Isolation: sarama.ReadCommitted, SessionEpoch: -1,
	}
	for p, offset := range from {
		fetch.AddBlock(p.Topic, p.Index, offset, int32(maxBytes), -1)
	}
	restore := withoutMeters(from)
	response, err := cluster.Send(ctx, c, addr, wait, (*sarama.Broker).Fetch, fetch)
	restore()
	if err != nil {
		return nil, err
	}
	return response, cluster.Explain(cluster.Code(sarama.KError(response.ErrorCode)), "serve a fetch")
}

// deliver passes on a response's chunks that make progress, even if another partition fails.
func deliver(ctx context.Context, c *cluster.Cluster, addr string, from positions, maxBytes int, response *sarama.FetchResponse, take func([]Chunk)) error {
	var failure error
	var stuck []cluster.Partition
	var chunks []Chunk
	for p, offset := range from {
		block := response.GetBlock(p.Topic, p.Index)
		if block == nil { // throttled
			continue
		}
		chunk, err := open(ctx, c, Chunk{Partition: p, From: offset, Next: offset}, block)
		switch {
		case err != nil:
			failure = err
		case chunk.Next != offset:
			chunks = append(chunks, chunk)
		case block.LastStableOffset > offset:
			stuck = append(stuck, p)
		}
	}
	if len(chunks) > 0 {
		take(chunks)
	}
	if failure != nil || len(chunks) > 0 || maxBytes == 1 {
		return failure
	}
	// Only empty batches came, and perhaps part of the next. Step over them.
	for _, p := range stuck {
		if err := request(ctx, c, addr, positions{p: from[p]}, 1, take); err != nil {
			return err
		}
	}
	return nil
}

func open(ctx context.Context, c *cluster.Cluster, chunk Chunk, block *sarama.FetchResponseBlock) (Chunk, error) {
	switch block.Err {
	case sarama.ErrNoError:
		return unpack(chunk, block), nil
	case sarama.ErrOffsetOutOfRange:
		return relocate(ctx, c, chunk)
	default:
		return chunk, cluster.Explain(block.Err, "read the topic %q", chunk.Partition.Topic)
	}
}

// relocate follows up a broker's word that the chunk's offset is not in the log.
func relocate(ctx context.Context, c *cluster.Cluster, chunk Chunk) (Chunk, error) {
	p := chunk.Partition
	starts, err := c.Offsets(ctx, []cluster.Partition{p}, cluster.Start)
	if err == nil && starts[p] <= chunk.From {
		err = confirmCut(ctx, c, p, chunk.From)
	}
	if err == nil {
		chunk.Next, chunk.Moved = starts[p], true
	}
	return chunk, err
}

// confirmCut fails unless the log ends before an offset. A deposed leader's word will not do,
// since a reader that believed it would deliver everything again.
func confirmCut(ctx context.Context, c *cluster.Cluster, p cluster.Partition, before int64) error {
	leader, err := c.LatestLeader(ctx, p)
	if err != nil {
		return err
	}
	ends, err := c.OffsetsAt(ctx, leader, []cluster.Partition{p}, cluster.End)
	if err == nil && ends[p] >= before {
		err = sarama.ErrOffsetNotAvailable
	}
	return err
}

func unpack(chunk Chunk, block *sarama.FetchResponseBlock) Chunk {
	total := 0
	for _, set := range block.RecordsSet {
		if set.RecordBatch != nil {
			total += len(set.RecordBatch.Records)
		}
	}
	chunk.Records = make([]Record, 0, total)
	upcoming := slices.Clone(block.AbortedTransactions) // others may be reading the block
	slices.SortFunc(upcoming, func(a, b *sarama.AbortedTransaction) int { return cmp.Compare(a.FirstOffset, b.FirstOffset) })
	aborted := map[int64]bool{} // by producer id

	for _, set := range block.RecordsSet {
		batch := set.RecordBatch
		if batch == nil {
			chunk.addLegacy(set.MsgSet)
			continue
		}
		if batch.PartialTrailingRecord {
			break
		}
		chunk.noteEpoch(batch)
		for len(upcoming) > 0 && upcoming[0].FirstOffset <= batch.LastOffset() {
			aborted[upcoming[0].ProducerID] = true
			upcoming = upcoming[1:]
		}
		switch {
		case batch.Control:
			delete(aborted, batch.ProducerID)
		case !batch.IsTransactional || !aborted[batch.ProducerID]:
			chunk.addBatch(batch)
		}
		chunk.Next = max(chunk.Next, batch.LastOffset()+1)
	}
	if len(block.RecordsSet) == 0 && !block.Partial {
		chunk.Next = max(chunk.Next, afterEmptyBatches(block))
	}
	return chunk
}

func (c *Chunk) addBatch(batch *sarama.RecordBatch) {
	for _, record := range batch.Records {
		when := batch.FirstTimestamp.Add(record.TimestampDelta)
		if batch.LogAppendTime {
			when = batch.MaxTimestamp
		}
		c.add(Record{record, batch.FirstOffset + record.OffsetDelta, when})
	}
}

// addLegacy reads the format of logs written before Kafka 0.11.
func (c *Chunk) addLegacy(set *sarama.MessageSet) {
	if set == nil {
		return
	}
	for _, outer := range set.Messages {
		inner := outer.Messages()
		for _, block := range inner {
			offset := block.Offset
			if block.Msg.Version >= 1 { // relative to the wrapper's, which is the last
				offset += outer.Offset - inner[len(inner)-1].Offset
			}
			c.add(Record{&sarama.Record{Key: block.Msg.Key, Value: block.Msg.Value}, offset, block.Msg.Timestamp})
		}
	}
}

func (c *Chunk) add(record Record) {
	if record.Offset >= c.Next {
		c.Records = append(c.Records, record)
		c.Next = record.Offset + 1
	}
}

// afterEmptyBatches returns the offset after batches that compaction emptied,
// or 0. sarama drops those, and keeps their end in a field it does not export.
func afterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	field := reflect.ValueOf(block).Elem().FieldByName("recordsNextOffset")
	if field.Kind() != reflect.Pointer || field.IsNil() || !field.Elem().CanInt() {
		return 0
	}
	return field.Elem().Int()
}

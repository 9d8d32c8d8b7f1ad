package fetch

import (
	"errors"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/backends/kafka/internal/cluster"
)

// A view is what one broker, which takes itself for the leader, has of a partition.
type view struct {
	epoch      int32
	start, end int64
}

func clusterOf(t *testing.T, p cluster.Partition, views ...view) *cluster.Cluster {
	const listOffsets, metadata, apiVersions = 2, 3, 18
	brokers := make([]*sarama.MockBroker, len(views))
	for i := range brokers {
		brokers[i] = sarama.NewMockBroker(t, int32(i))
		t.Cleanup(brokers[i].Close)
	}
	for i, v := range views {
		said := &sarama.MetadataResponse{Version: 10}
		for _, b := range brokers {
			said.AddBroker(b.Addr(), b.BrokerID())
		}
		said.AddTopicPartition(p.Topic, p.Index, int32(i), nil, nil, nil, sarama.ErrNoError)
		said.Topics[0].Partitions[0].LeaderEpoch = v.epoch
		brokers[i].SetHandlerByMap(map[string]sarama.MockResponse{
			"ApiVersionsRequest": sarama.NewMockApiVersionsResponse(t).SetApiKeys(
				[]sarama.ApiVersionsResponseKey{{ApiKey: listOffsets, MaxVersion: 5}, {ApiKey: metadata, MaxVersion: 10}, {ApiKey: apiVersions, MaxVersion: 4}}),
			"MetadataRequest": sarama.NewMockWrapper(said),
			"OffsetRequest": sarama.NewMockOffsetResponse(t).
				SetOffset(p.Topic, p.Index, sarama.OffsetOldest, v.start).SetOffset(p.Topic, p.Index, sarama.OffsetNewest, v.end),
		})
	}
	c, err := cluster.Open(t.Context(), backends.Config{Hosts: []string{brokers[0].Addr()}, Report: func(backends.Event) {}}, time.Minute, nil)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(c.Close)
	return c
}

func TestOnlyTheLatestLeaderCanSayThatALogWasCut(t *testing.T) {
	const from, stays = 100, -1
	for name, c := range map[string]struct {
		views []view
		next  int64
	}{
		"the deposed leader is behind": {[]view{{0, 5, 10}, {0, 5, 10}, {1, 5, 100}}, stays},
		"the new leader is behind":     {[]view{{0, 5, 200}, {1, 5, 99}, {0, 5, 200}}, 5},
		"retention has passed it":      {[]view{{0, 150, 200}}, 150},
	} {
		t.Run(name, func(t *testing.T) {
			p := cluster.Partition{Topic: "orders"}
			chunk, err := relocate(t.Context(), clusterOf(t, p, c.views...), Chunk{Partition: p, From: from, Next: from})
			if c.next == stays && (chunk.Moved || !errors.Is(err, sarama.ErrOffsetNotAvailable)) {
				t.Errorf("got %+v and %v, want to try again", chunk, err)
			} else if c.next != stays && (err != nil || !chunk.Moved || chunk.Next != c.next) {
				t.Errorf("got %+v and %v, want a move to %d", chunk, err, c.next)
			}
		})
	}
}

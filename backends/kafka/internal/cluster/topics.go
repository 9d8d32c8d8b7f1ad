package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/anymq-go/anymq/internal/backoff"
)

// A TopicPlan says how to create a topic.
type TopicPlan struct {
	Name       string
	Partitions int
	Replicas   int // 0 leaves it to the broker
	Configs    map[string]string
}

// brokerTimeout is how long a broker may work on a request: less than we wait.
func (c *Cluster) brokerTimeout() time.Duration { return c.timeout * 4 / 5 }

func (c *Cluster) creation(plans ...TopicPlan) *sarama.CreateTopicsRequest {
	details := map[string]*sarama.TopicDetail{}
	for _, plan := range plans {
		detail := &sarama.TopicDetail{NumPartitions: int32(plan.Partitions), ReplicationFactor: -1, ConfigEntries: map[string]*string{}}
		if plan.Replicas > 0 {
			detail.ReplicationFactor = int16(plan.Replicas)
		}
		for key, value := range plan.Configs {
			detail.ConfigEntries[key] = &value
		}
		details[plan.Name] = detail
	}
	return &sarama.CreateTopicsRequest{Version: 4, TopicDetails: details, Timeout: c.brokerTimeout()}
}

// CheckTopic fails as CreateTopics would, and creates nothing.
func (c *Cluster) CheckTopic(ctx context.Context, plan TopicPlan) error {
	request := c.creation(plan)
	request.ValidateOnly = true
	return c.onAny(ctx, Ask(ctx, c, (*sarama.Broker).CreateTopics, request, creationError))
}

// Forbidden reports whether a topic was refused for what its plan asks.
func Forbidden(err error) bool {
	code := CodeOf(err)
	return code == sarama.ErrPolicyViolation || code == sarama.ErrInvalidConfig || code == sarama.ErrInvalidRequest
}

// CreateTopics creates those that do not exist, and waits until all are known.
func (c *Cluster) CreateTopics(ctx context.Context, plans ...TopicPlan) error {
	request := c.creation(plans...)
	return Retry(ctx, func() error {
		if err := c.onAny(ctx, Ask(ctx, c, (*sarama.Broker).CreateTopics, request, creationError)); err != nil {
			return err
		}
		return c.awaitCreation(ctx, slices.Sorted(maps.Keys(request.TopicDetails)))
	})
}

func creationError(response *sarama.CreateTopicsResponse) error {
	for name, refusal := range response.TopicErrors {
		if refusal.Err == sarama.ErrNoError || refusal.Err == sarama.ErrTopicAlreadyExists {
			continue
		}
		err := Explain(refusal.Err, "create the topic %q", name)
		if refusal.ErrMsg != nil {
			err = fmt.Errorf("%w (%s)", err, *refusal.ErrMsg)
		}
		return err
	}
	return nil
}

// awaitCreation waits for a broker to see that topics exist. It gives up with a
// transient error, as another client may have deleted one meanwhile.
func (c *Cluster) awaitCreation(ctx context.Context, names []string) error {
	var pacer backoff.Quick
	for start := time.Now(); time.Since(start) < c.quickTimeout(); {
		topics, err := c.Lookup(ctx, names...)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(topics, (*Topic).Missing) {
			return nil
		}
		if !pacer.Wait(ctx) {
			return Ended(ctx, nil)
		}
	}
	return sarama.ErrRequestTimedOut
}

// DeleteTopics deletes those that exist, and returns once they take no more records.
func (c *Cluster) DeleteTopics(ctx context.Context, names ...string) error {
	toDelete, err := c.Lookup(ctx, names...)
	if err != nil {
		return err
	}
	request := &sarama.DeleteTopicsRequest{Version: 3, Topics: names, Timeout: c.brokerTimeout()}
	err = c.onAny(ctx, Ask(ctx, c, (*sarama.Broker).DeleteTopics, request, func(response *sarama.DeleteTopicsResponse) error {
		for name, code := range response.TopicErrorCodes {
			if code != sarama.ErrNoError && code != sarama.ErrUnknownTopicOrPartition {
				return Explain(code, "delete the topic %q", name)
			}
		}
		return nil
	}))
	if err != nil {
		return err
	}
	led := map[string][]*Topic{}
	for _, topic := range toDelete {
		for _, leader := range slices.Compact(slices.Sorted(slices.Values(topic.Leaders))) {
			led[leader] = append(led[leader], topic)
		}
	}
	delete(led, "")
	for leader, topics := range led {
		if err := c.awaitDeletion(ctx, leader, topics); err != nil {
			return err
		}
	}
	return nil
}

// awaitDeletion waits for a leader to hear that its topics are deleted. Until it
// does, it confirms records that are about to vanish.
func (c *Cluster) awaitDeletion(ctx context.Context, leader string, toDelete []*Topic) error {
	names := make([]string, len(toDelete))
	for i, topic := range toDelete {
		names[i] = topic.Name
	}
	return Retry(ctx, func() error {
		now, err := c.metadata(ctx, leader, names)
		if brokerConn, ok := errors.AsType[*NoAnswerError](err); ok && !brokerConn.Sent && ctx.Err() == nil {
			return nil // it is down, and catches up before it serves again
		}
		for i, topic := range now {
			if topic.Err == nil && topic.ID == toDelete[i].ID {
				return fmt.Errorf("the broker at %s still has the topic %q: %w", leader, topic.Name, sarama.ErrRequestTimedOut)
			}
		}
		return err
	})
}

// TopicConfig returns one setting of a topic.
func (c *Cluster) TopicConfig(ctx context.Context, name, key string) (string, error) {
	values, err := c.TopicConfigs(ctx, name, key)
	return values[key], err
}

// TopicConfigs returns some settings of a topic.
func (c *Cluster) TopicConfigs(ctx context.Context, name string, keys ...string) (map[string]string, error) {
	values := map[string]string{}
	request := &sarama.DescribeConfigsRequest{
		Version: 2, Resources: []*sarama.ConfigResource{{Type: sarama.TopicResource, Name: name, ConfigNames: keys}},
	}
	err := c.onAny(ctx, Ask(ctx, c, (*sarama.Broker).DescribeConfigs, request, func(response *sarama.DescribeConfigsResponse) error {
		for _, resource := range response.Resources {
			switch code := sarama.KError(resource.ErrorCode); code {
			case sarama.ErrNoError:
			case sarama.ErrUnknownTopicOrPartition:
				return NoTopicError(name)
			default:
				return Explain(code, "read the settings of the topic %q", name)
			}
			for _, entry := range resource.Configs {
				values[entry.Name] = entry.Value
			}
		}
		return nil
	}))
	return values, err
}

// A Bound is one end of a partition's log.
type Bound int

// The bounds.
const (
	Start  Bound = iota // the oldest offset that is kept
	Stable              // the offset below which no transaction is open
	End                 // the offset that the next record will get
)

// Offsets returns a bound of each partition.
func (c *Cluster) Offsets(ctx context.Context, partitions []Partition, bound Bound) (map[Partition]int64, error) {
	offsets := make(map[Partition]int64, len(partitions))
	var mu sync.Mutex
	err := c.OnLeaders(ctx, partitions, func(addr string, led []Partition) error {
		found, err := c.OffsetsAt(ctx, addr, led, bound)
		mu.Lock()
		defer mu.Unlock()
		maps.Copy(offsets, found)
		return err
	})
	return offsets, err
}

// OffsetsAt asks one broker, once, for a bound of the partitions that it leads.
func (c *Cluster) OffsetsAt(ctx context.Context, addr string, led []Partition, bound Bound) (map[Partition]int64, error) {
	request, when := &sarama.OffsetRequest{Version: 5}, sarama.OffsetNewest
	switch bound {
	case Start:
		when = sarama.OffsetOldest
	case Stable:
		request.IsolationLevel = sarama.ReadCommitted
	case End:
	}
	for _, p := range led {
		request.AddBlock(p.Topic, p.Index, when, 1)
	}
	response, err := Send(ctx, c, addr, 0, (*sarama.Broker).GetAvailableOffsets, request)
	if err != nil {
		return nil, err
	}
	offsets := make(map[Partition]int64, len(led))
	for _, p := range led {
		block := response.GetBlock(p.Topic, p.Index)
		if block == nil {
			return nil, sarama.ErrLeaderNotAvailable
		}
		if block.Err != sarama.ErrNoError {
			return nil, Explain(block.Err, "list the offsets of the topic %q", p.Topic)
		}
		offsets[p] = block.Offset
	}
	return offsets, nil
}

// Trim asks for the records below the offsets to be deleted. It does not wait
// for the replicas to follow.
func (c *Cluster) Trim(ctx context.Context, below map[Partition]int64) error {
	return c.OnLeaders(ctx, slices.Collect(maps.Keys(below)), func(addr string, led []Partition) error {
		request := &sarama.DeleteRecordsRequest{Version: 1, Topics: map[string]*sarama.DeleteRecordsRequestTopic{}}
		for _, p := range led {
			if request.Topics[p.Topic] == nil {
				request.Topics[p.Topic] = &sarama.DeleteRecordsRequestTopic{PartitionOffsets: map[int32]int64{}}
			}
			request.Topics[p.Topic].PartitionOffsets[p.Index] = below[p]
		}
		response, err := Send(ctx, c, addr, 0, (*sarama.Broker).DeleteRecords, request)
		if err != nil {
			return err
		}
		for name, topic := range response.Topics {
			for _, partition := range topic.Partitions {
				if partition.Err != sarama.ErrNoError && partition.Err != sarama.ErrRequestTimedOut {
					return Explain(partition.Err, "delete settled records from the topic %q", name)
				}
			}
		}
		return nil
	})
}

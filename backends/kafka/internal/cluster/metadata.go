package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"golang.org/x/sync/errgroup"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/backends/driverkit"
	"github.com/anymq-go/anymq/message"
)

// A Partition names one partition of a topic.
type Partition struct {
	Topic string
	Index int32
}

func (p Partition) String() string { return fmt.Sprintf("%s/%d", p.Topic, p.Index) }

// A Topic is what a broker said of a topic. It never changes.
type Topic struct {
	Name     string
	ID       sarama.Uuid // differs once the topic is deleted and made again
	Leaders  []string    // by partition; empty while one has no leader
	Replicas int
	// Fingerprint is 10 bits that stand for the cluster, and 21 for ID. It is never 0.
	Fingerprint uint32
	// Err is nil if the topic exists and this user may see it.
	Err error

	epochs []int32 // of the leaders
	seen   time.Time
}

// Partitions lists the topic's partitions.
func (t *Topic) Partitions() []Partition {
	partitions := make([]Partition, len(t.Leaders))
	for i := range partitions {
		partitions[i] = Partition{t.Name, int32(i)}
	}
	return partitions
}

// Leader returns the address of a partition's leader, or "".
func (t *Topic) Leader(index int32) string {
	if int(index) >= len(t.Leaders) {
		return ""
	}
	return t.Leaders[index]
}

const topicBits = 21

func fingerprint(cluster string, id sarama.Uuid) uint32 {
	return max(crc32.ChecksumIEEE([]byte(cluster))>>(topicBits+1)<<topicBits|crc32.ChecksumIEEE(id[:])>>(32-topicBits), 1)
}

// Replaces reports whether a fingerprint is that of an earlier topic of this name. One
// from another cluster is not: its offsets were carried over with the records.
func (t *Topic) Replaces(fingerprint uint32) bool {
	return fingerprint != 0 && fingerprint != t.Fingerprint && fingerprint>>topicBits == t.Fingerprint>>topicBits
}

// Missing reports whether the topic does not exist.
func (t *Topic) Missing() bool { return NoTopic(t.Err) }

// NoTopic reports whether err says that a topic does not exist.
func NoTopic(err error) bool {
	_, missing := errors.AsType[NoTopicError](err)
	return missing
}

// A NoTopicError names a topic that does not exist, or is no longer the one that was in use.
type NoTopicError string

func (name NoTopicError) Error() string {
	return fmt.Sprintf("%v: the Kafka topic %q does not exist", backends.ErrInvalidDestination, string(name))
}
func (NoTopicError) Unwrap() error { return backends.ErrInvalidDestination }

// metadata asks one broker, and remembers its answer.
func (c *Cluster) metadata(ctx context.Context, addr string, names []string) ([]*Topic, error) {
	// sarama cannot ask for no topics: it would get every one.
	asked := names
	if len(asked) == 0 {
		asked = []string{c.config.Prefix + message.TemporaryPrefix + "none"}
	}
	response, err := Send(ctx, c, addr, c.quickTimeout()-c.timeout, (*sarama.Broker).GetMetadata,
		&sarama.MetadataRequest{Version: 10, Topics: asked})
	if err != nil {
		return nil, err
	}
	if len(response.Brokers) == 0 {
		return nil, sarama.ErrBrokerNotAvailable
	}
	addrs := map[int32]string{}
	for _, broker := range response.Brokers {
		addrs[broker.ID()] = broker.Addr()
	}
	byName := make(map[string]*sarama.TopicMetadata, len(response.Topics))
	for _, topic := range response.Topics {
		byName[topic.Name] = topic
	}
	topics := make([]*Topic, len(names))
	for i, name := range names {
		if topics[i], err = describe(name, byName[name], addrs); err != nil {
			return nil, err
		}
		topics[i].Fingerprint = fingerprint(*cmp.Or(response.ClusterID, new("")), topics[i].ID)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	c.brokers = slices.Sorted(maps.Values(addrs))
	for down := range c.down {
		if !slices.Contains(c.brokers, down) {
			c.markUpLocked(down)
		}
	}
	for _, topic := range topics {
		if topic.Err == nil {
			c.topics[topic.Name] = topic
		} else {
			delete(c.topics, topic.Name)
		}
	}
	return topics, nil
}

func describe(name string, found *sarama.TopicMetadata, addrs map[int32]string) (*Topic, error) {
	topic := &Topic{Name: name, seen: time.Now()}
	switch {
	case found == nil || found.Err == sarama.ErrUnknownTopicOrPartition:
		topic.Err = NoTopicError(name)
	case Transient(found.Err):
		return nil, found.Err
	case found.Err != sarama.ErrNoError:
		topic.Err = Explain(found.Err, "use the topic %q", name)
	case len(found.Partitions) == 0:
		return nil, sarama.ErrLeaderNotAvailable
	default:
		topic.ID, topic.Replicas = found.Uuid, len(found.Partitions[0].Replicas)
		topic.Leaders, topic.epochs = make([]string, len(found.Partitions)), make([]int32, len(found.Partitions))
		for _, partition := range found.Partitions {
			if partition.ID >= 0 && int(partition.ID) < len(topic.Leaders) {
				topic.Leaders[partition.ID], topic.epochs[partition.ID] = addrs[partition.Leader], partition.LeaderEpoch
			}
		}
	}
	return topic, nil
}

// Lookup asks a broker about topics, and returns one Topic for each name.
func (c *Cluster) Lookup(ctx context.Context, names ...string) (topics []*Topic, err error) {
	err = c.onAny(ctx, func(addr string) (err error) {
		topics, err = c.metadata(ctx, addr, names)
		return err
	})
	return topics, err
}

// Topic returns a topic that exists, from memory if it can. News of a new topic
// reaches brokers one by one, so it asks several before it gives up.
func (c *Cluster) Topic(ctx context.Context, name string) (*Topic, error) {
	const opinions, apart = 4, 100 * time.Millisecond
	c.mu.Lock()
	known, alone := c.topics[name], len(c.brokers) == 1
	c.mu.Unlock()
	if known != nil {
		return known, nil
	}
	for asked := 1; ; asked++ {
		topics, err := c.Lookup(ctx, name)
		if err != nil {
			return nil, err
		}
		if topics[0].Err == nil {
			return topics[0], nil
		}
		if !topics[0].Missing() || alone || asked == opinions {
			return nil, topics[0].Err
		}
		c.preferNextBroker()
		if !driverkit.Sleep(ctx, apart) {
			return nil, Ended(ctx, nil)
		}
	}
}

// Forget drops what is known of a topic, after a sign that it is out of date.
func (c *Cluster) Forget(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.topics, name)
}

// LatestLeader asks every broker who leads a partition, and believes the latest epoch. One that is
// cut off from its cluster goes on naming itself, and serves a log that has fallen behind.
func (c *Cluster) LatestLeader(ctx context.Context, p Partition) (leader string, err error) {
	latest := int32(math.MinInt32)
	err = c.onEach(ctx, func(addr string) error {
		topics, err := c.metadata(ctx, addr, []string{p.Topic})
		if err != nil {
			return err
		}
		if t := topics[0]; int(p.Index) < len(t.epochs) && t.epochs[p.Index] > latest {
			leader, latest = t.Leaders[p.Index], t.epochs[p.Index]
		}
		return nil
	})
	if err == nil && leader == "" {
		err = sarama.ErrLeaderNotAvailable
	}
	return leader, err
}

// byLeader groups partitions by their leader's address.
func (c *Cluster) byLeader(ctx context.Context, partitions []Partition) (map[string][]Partition, error) {
	groups := map[string][]Partition{}
	for _, p := range partitions {
		topic, err := c.Topic(ctx, p.Topic)
		if err != nil {
			return nil, err
		}
		leader := topic.Leader(p.Index)
		if leader == "" {
			return nil, fmt.Errorf("partition %v: %w", p, sarama.ErrLeaderNotAvailable)
		}
		groups[leader] = append(groups[leader], p)
	}
	return groups, nil
}

// OnLeaders calls try for each leader of the partitions, side by side, and starts again
// with fresh metadata after a transient failure.
func (c *Cluster) OnLeaders(ctx context.Context, partitions []Partition, try func(addr string, led []Partition) error) error {
	return Retry(ctx, func() error {
		groups, err := c.byLeader(ctx, partitions)
		var leaders errgroup.Group
		for addr, led := range groups {
			leaders.Go(func() error { return try(addr, led) })
		}
		if err = cmp.Or(err, leaders.Wait()); err != nil {
			for _, p := range partitions {
				c.Forget(p.Topic)
			}
		}
		return err
	})
}

type coordinatorKey struct {
	kind sarama.CoordinatorType
	name string
}

// OnGroup retries a request to a group's coordinator.
func (c *Cluster) OnGroup(ctx context.Context, group string, try func(addr string) error) error {
	return Explain(c.onCoordinator(ctx, coordinatorKey{sarama.CoordinatorGroup, group}, try), "use the group %q", group)
}

// OnTransaction retries a request to a transactional id's coordinator.
func (c *Cluster) OnTransaction(ctx context.Context, id string, try func(addr string) error) error {
	return Explain(c.onCoordinator(ctx, coordinatorKey{sarama.CoordinatorTransaction, id}, try), "use the transactional id %q", id)
}

func (c *Cluster) onCoordinator(ctx context.Context, key coordinatorKey, try func(addr string) error) error {
	return Retry(ctx, func() error {
		addr, err := c.coordinator(ctx, key)
		if err != nil {
			return err
		}
		err = try(addr)
		if Transient(err) && CodeOf(err) != sarama.ErrConcurrentTransactions && CodeOf(err) != sarama.ErrUnstableOffsetCommit {
			c.mu.Lock()
			delete(c.coordinators, key)
			c.mu.Unlock()
		}
		return err
	})
}

func (c *Cluster) coordinator(ctx context.Context, key coordinatorKey) (string, error) {
	c.mu.Lock()
	addr, known := c.coordinators[key]
	c.mu.Unlock()
	if known {
		return addr, nil
	}
	response, err := Send(ctx, c, c.anyBroker(), c.quickTimeout()-c.timeout, (*sarama.Broker).FindCoordinator,
		&sarama.FindCoordinatorRequest{Version: 2, CoordinatorKey: key.name, CoordinatorType: key.kind})
	if err != nil {
		c.preferNextBroker()
		return "", err
	}
	if response.Err != sarama.ErrNoError {
		return "", response.Err
	}
	if response.Coordinator == nil {
		return "", sarama.ErrConsumerCoordinatorNotAvailable
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.coordinators[key] = response.Coordinator.Addr()
	return response.Coordinator.Addr(), nil
}

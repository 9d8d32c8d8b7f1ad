package integration_test

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/integration"
	"github.com/anymq-go/anymq/message"
)

func TestKafkaPools(t *testing.T) {
	onKafka(t, integration.Kafka(t), map[string]func(*kafkaTest){
		"PartitionCount":          kafkaPartitionCount,
		"OthersSeeNoRetries":      kafkaOthersSeeNoRetries,
		"RetriesWithNoRetryTopic": kafkaRetriesWithNoRetryTopic,
		"RetriesLeftAreReported":  kafkaRetriesLeftAreReported,
		"FullPartitionIsReported": kafkaFullPartitionIsReported,
	})
}

func (k *kafkaTest) connectTo(queue message.Destination, config factory.DestinationConfig) *factory.Connection {
	k.Helper()
	return k.connectWith(factory.Config{Queues: map[string]factory.DestinationConfig{queue.Name(): config}})
}

func kafkaPartitionCount(k *kafkaTest) {
	k.promptly()
	queue, overridden := message.Queue(k.name()), message.Queue(k.name())
	expect := func(of message.Destination, want int) {
		k.Helper()
		topics, err := k.admin.DescribeTopics([]string{of.Name()})
		if k.ok(err); len(topics[0].Partitions) != want {
			k.Errorf("%v has %d partitions, want %d", of, len(topics[0].Partitions), want)
		}
	}
	k.send(k.connectTo(overridden, factory.DestinationConfig{Partitions: 3, Backend: kafkaSettings("partitions=2")}), overridden, []string{"a"})
	expect(overridden, 2)
	k.send(k.connectTo(queue, factory.DestinationConfig{Order: factory.GroupOrder, Partitions: 3}), queue, []string{"a"})
	expect(queue, 3)

	k.expect(k.consumer(k.connectTo(queue, factory.DestinationConfig{Order: factory.GroupOrder, Partitions: 5}), queue), "a")
	k.awaitEvent(factory.Drift, "partitions is 5 in the configuration")
	expect(queue, 3)
	k.ok(k.admin.CreatePartitions(queue.Name(), 5, nil, false))
	k.awaitEvent(factory.Fault, "has gained partitions")
}

// failEachOnce has more retries wait at once than a connection holds.
func (k *kafkaTest) failEachOnce(conn *factory.Connection, queue message.Destination, texts []string) {
	k.Helper()
	consumer := k.consumer(conn, queue)
	var retried []string
	for len(retried) < len(texts) {
		if d := k.receive(consumer); d.DeliveryCount == 1 {
			k.ok(d.Nack(k.ctx, errors.New("not yet")))
		} else {
			retried = append(retried, d.RawBody())
			k.ok(d.Ack(k.ctx))
		}
	}
	k.sameSet(retried, texts)
}

func (k *kafkaTest) end(topic string) int64 {
	k.Helper()
	end, err := k.client.GetOffset(topic, 0, sarama.OffsetNewest)
	k.ok(err)
	return end
}

func kafkaOthersSeeNoRetries(k *kafkaTest) {
	k.promptly()
	queue, texts := message.Queue(k.existing(1)), numberTexts(200)
	conn := k.connectTo(queue, factory.DestinationConfig{RetryDelay: new(time.Second)})
	k.send(conn, queue, texts)
	k.failEachOnce(conn, queue, texts)
	if main, retry := k.end(queue.Name()), k.end(queue.Name()+".anymq-retry"); main != int64(len(texts)) || retry == 0 {
		k.Errorf("the topic has %d records and its retry topic %d; want %d, and some", main, retry, len(texts))
	}
	k.sameSet(k.browse(k.connectTo(queue, factory.DestinationConfig{Backend: kafkaSettings("group=" + k.name())}), queue), texts)
}

func kafkaRetriesWithNoRetryTopic(k *kafkaTest) {
	k.promptly()
	queue, texts := message.Queue(k.existing(1)), numberTexts(200)
	k.create(queue.Name()+".anymq-delay", 12)
	conn := k.connectWith(factory.Config{Create: factory.CreateNever, Queues: map[string]factory.DestinationConfig{queue.Name(): {RetryDelay: new(time.Second)}}})
	k.send(conn, queue, texts)
	k.failEachOnce(conn, queue, texts)
	if end := k.end(queue.Name()); end != int64(len(texts)) {
		k.Errorf("the topic has %d records, want %d", end, len(texts))
	}
}

// The first release does not read the retry topic, so a rollback must not leave retries there in silence.
func kafkaRetriesLeftAreReported(k *kafkaTest) {
	k.promptly()
	queue, texts, settings := message.Queue(k.existing(1)), numberTexts(100), factory.DestinationConfig{RetryDelay: new(time.Second)}
	retryTopic := queue.Name() + ".anymq-retry"
	first := k.connectTo(queue, settings)
	k.send(first, queue, texts)
	consumer := k.consumer(first, queue)
	for range texts {
		k.ok(k.receive(consumer).Nack(k.ctx, errors.New("not yet")))
	}
	for range texts {
		k.receive(consumer)
	}

	last := k.connectTo(queue, settings)
	consumer = k.consumer(last, queue)
	k.eventually("two readers of the retry topic", func() bool {
		groups, err := k.admin.DescribeConsumerGroups([]string{"anymq.queue." + queue.Name()})
		return err == nil && groups[0].State == "Stable" && len(groups[0].Members) == 2
	})
	if k.ok(first.Close()); k.reported(factory.Stalled, retryTopic) {
		k.Error("the retries were reported, though another connection reads them")
	}
	for range texts {
		k.receive(consumer)
	}
	k.ok(last.Close())
	k.awaitEvent(factory.Stalled, retryTopic)
}

// A stuck group's messages alternate with others', so its partition runs out of gaps.
func kafkaFullPartitionIsReported(k *kafkaTest) {
	k.promptly()
	queue := message.Queue(k.existing(2))
	conn := k.connectTo(queue, factory.DestinationConfig{Order: factory.GroupOrder})
	k.send(conn, queue, numberTexts(12_000), func(m *message.Message) {
		if n, _ := strconv.Atoi(m.RawBody()); n%4 == 0 {
			m.GroupID = "stuck"
		} else {
			ownGroup(m)
		}
	})
	var handled atomic.Int32
	go func() {
		_ = conn.Listen(k.ctx, queue, func(ctx context.Context, d *factory.Delivery) error {
			if d.GroupID == "stuck" {
				<-ctx.Done()
			}
			handled.Add(1)
			return ctx.Err()
		}, factory.Concurrency(4), factory.Grace(0))
	}()
	k.awaitEvent(factory.Stalled, `of the group "stuck"`)
	k.eventually("the other partition to be handled", func() bool { return handled.Load() > 5000 })
}

package kafka

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/IBM/sarama"

	"github.com/anymq-go/anymq/backends"
	"github.com/anymq-go/anymq/backends/kafka/internal/cluster"
	"github.com/anymq-go/anymq/backends/kafka/internal/delay"
	"github.com/anymq-go/anymq/backends/kafka/internal/produce"
	"github.com/anymq-go/anymq/backends/kafka/internal/reader"
	"github.com/anymq-go/anymq/backends/kafka/internal/record"
	"github.com/anymq-go/anymq/message"
)

func (c *conn) Write(r backends.Record, done func(error)) {
	item, err := c.itemOf(r)
	if err != nil {
		done(err)
		return
	}
	item.Done = done
	c.producer.Write(item)
}

func (c *conn) itemOf(r backends.Record) (*produce.Item, error) {
	d, m := r.To.Destination, r.Message
	if d.IsTemporary() { // nobody has declared it here, and its name may come from any client
		if err := c.options.checkName(d); err != nil {
			return nil, err
		}
	}
	if isSpring(r.To) {
		m = c.forSpring(r)
	}
	if d.Route() != "" {
		return replyItem(r, m), nil
	}
	var route record.Route
	if d.Kind() == message.KindSubscription {
		route.Only = subscriptionID(r.To)
	}
	aside := false
	if r.Retry {
		var err error
		if route.Only, aside, err = c.routeRetry(r.To); err != nil {
			return nil, err
		}
	}
	var remaining time.Duration
	if m.ReadyAt.After(m.Timestamp) {
		remaining = time.Until(m.ReadyAt)
	}
	to, urgent := topics{main: c.options.prefix + d.Name()}, r.Urgent && r.To.Priority

	var item *produce.Item
	switch {
	case r.To.Role == backends.History:
		item = record.Encode(m, record.Route{})
		item.Topic, item.Time = to.history(), time.Now()
	case remaining > 0:
		route.Key, route.Urgent, route.Retry = r.Key, urgent, aside
		item = record.Encode(m, route)
		item.Topic, item.Time, item.Pinned, item.Partition = to.delay(), time.Now(), true, delay.Tier(remaining)
		delayed := route
		item.Reencode = func(skew time.Duration) sarama.Record { return record.Encode(record.Shift(m, skew), delayed).Record }
	case aside:
		item = record.Encode(m, route)
		item.Topic = to.retry()
	case urgent:
		item = record.Encode(m, route)
		item.Topic = to.urgent()
	default:
		item = record.Encode(m, route)
		item.Topic = to.main
	}
	if time.Since(item.Time) > time.Minute { // it has waited in an outbox, and retention must count from now
		item.Time = time.Now()
	}
	// A message that has been received must be able to move on, though it came compressed.
	item.Key, item.Recompress = r.Key, m.Origin != nil || r.Retry
	return item, nil
}

// resolve returns a topic to write to. It makes a delay or retry topic on first use.
func (c *conn) resolve(ctx context.Context, name string) (*cluster.Topic, error) {
	mainName := strings.TrimSuffix(strings.TrimSuffix(name, delaySuffix), retrySuffix)
	main, err := c.cluster.Topic(ctx, mainName)
	if err != nil {
		return nil, err
	}
	if name == mainName {
		return main, c.restoreSubscriptions(ctx, main)
	}
	topic, err := c.cluster.Topic(ctx, name)
	if cluster.NoTopic(err) {
		topic, err = c.createSideTopic(ctx, name, mainName)
	}
	if err != nil || name != mainName+delaySuffix {
		return topic, err
	}
	// Without it, delays rely on this machine's clock.
	c.clock.Sync(ctx, c.options.topicsOf(strings.TrimPrefix(mainName, c.options.prefix)).delayGroup)
	return topic, delay.Check(topic)
}

func (c *conn) createSideTopic(ctx context.Context, name, mainName string) (*cluster.Topic, error) {
	if c.config.NeverCreate && !strings.HasPrefix(name, c.options.prefix+message.TemporaryPrefix) {
		return nil, errNotCreated(name)
	}
	c.cluster.Forget(mainName) // both may have been deleted
	main, err := c.cluster.Topic(ctx, mainName)
	if err != nil {
		return nil, err
	}
	// What the destination would refuse when it is due is better refused now.
	plan, inherited := delayPlan(name, main.Replicas, c.options.maxRecord), []string{sizeSetting}
	if name == mainName+retrySuffix { // nobody trims it
		plan.Partitions, inherited = len(main.Leaders), append(inherited, retentionSetting)
	}
	for _, key := range inherited {
		if value, err := c.cluster.TopicConfig(ctx, mainName, key); err == nil && value != "" {
			plan.Configs[key] = value
		}
	}
	if err = c.createTopics(ctx, plan); err != nil {
		return nil, err
	}
	c.look()
	return c.cluster.Topic(ctx, name)
}

func errNotCreated(topic string) error {
	return fmt.Errorf("%w: the Kafka topic %q does not exist, and create is never; run `anymq apply`, or have it made as `anymq plan` lists it",
		backends.ErrInvalidDestination, topic)
}

func (c *conn) Commit(ctx context.Context, tx backends.Transaction) error {
	items := make([]*produce.Item, len(tx.Records))
	for i, r := range tx.Records {
		var err error
		if items[i], err = c.itemOf(r); err != nil {
			return err
		}
	}
	staging, err := reader.Stage(ctx, tx.Acks)
	if err != nil {
		return err
	}
	if len(items) > 0 || len(staging.Offsets) > 0 {
		_, err = c.transactor.Run(ctx, items, staging.Offsets)
	}
	staging.Finish(err)
	return err
}

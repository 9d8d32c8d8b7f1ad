//go:build unix

package faults

import (
	"slices"
	"strconv"
	"time"

	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/integration"
	"github.com/anymq-go/anymq/integration/faults/internal/mix"
	"github.com/anymq-go/anymq/integration/faults/internal/worker"
	"github.com/anymq-go/anymq/message"
)

// idleOnMinority cuts off the node that leads a queue and serves its consumer. That
// consumer writes nothing, so no late answer tells it that its node has fallen behind.
func idleOnMinority(r *rig, broker *integration.Broker) {
	queue := r.queue()
	r.connect(r.url).send(queue, "before")
	leader := must(mix.FindLeader(r.Context(), broker, queue.Name()))(r) - 1
	hosts := worker.Hosts(r.url)
	others := slices.Delete(slices.Clone(hosts), leader, leader+1)
	idle := r.connect(worker.WithHosts(r.url, append([]string{hosts[leader]}, others...)), waitForAcks)
	consumer := idle.consumer(factory.AutoAck, queue)
	r.expect(consumer, "before")

	node := broker.Nodes[leader]
	r.ok(node.Isolate(r.ctx()))
	defer func() { r.ok(node.Rejoin(r.ctx())) }()
	cut := time.Now()
	// RabbitMQ deals the first messages to the consumer that it cannot reach, until it gives up on that node.
	ctx := r.within(3 * patience)
	must(r.connect(worker.WithHosts(r.url, others)).session(factory.AutoAck).Send(ctx, queue, message.NewText("during")))(r)
	stored := time.Since(cut)
	d, err := consumer.Receive(ctx)
	if err != nil {
		r.Fatalf("the consumer got nothing, and reported %d faults and %d disconnections: %v", idle.count(factory.Fault), idle.count(factory.Disconnected), err)
	}
	r.same("the consumer", []string{textOf(d)}, "during")
	r.Logf("stored %.1fs after the cut, and received after %.1fs", stored.Seconds(), time.Since(cut).Seconds())
}

// deposedLeader starts consumers through a Kafka node that has been cut off. It still names
// itself as leader, and its logs end before their offsets, as if they had been truncated.
func deposedLeader(r *rig, broker *integration.Broker) {
	const groups = 16 // which reach every partition
	hosts := worker.Hosts(r.url)
	cut := slices.Index(hosts, slices.Min(hosts)) // the one that a new connection asks first
	// A queue whose coordinator was that node waits for better metadata, so there are several.
	queues := []message.Destination{r.queue(), r.queue(), r.queue(), r.queue()}
	ctx := r.within(3 * patience)
	pass := func(from, to *client, text string) {
		var consumers []*factory.Consumer
		for _, queue := range queues {
			consumers = append(consumers, to.consumer(factory.AutoAck, queue))
		}
		for i, queue := range queues {
			producer := from.producer(queue)
			for group := range groups {
				m := message.NewText(text)
				m.GroupID = strconv.Itoa(group)
				must(producer.Send(ctx, m))(r)
			}
			for range groups {
				r.same("the consumer", []string{textOf(must(consumers[i].Receive(ctx))(r))}, text)
			}
		}
		if lost := to.count(factory.Lost); lost > 0 {
			r.Errorf("the consumers reported %d losses", lost)
		}
		r.ok(to.Close())
	}
	pass(r.connect(r.url), r.connect(r.url, waitForAcks), "before")

	r.ok(broker.Nodes[cut].Isolate(ctx))
	defer func() { r.ok(broker.Nodes[cut].Rejoin(r.ctx())) }()
	others := worker.WithHosts(r.url, slices.Delete(slices.Clone(hosts), cut, cut+1))
	sender := r.connect(others)
	pass(sender, r.connect(others, waitForAcks), "during")
	pass(sender, r.connect(worker.WithHosts(r.url, hosts[cut:cut+1]), waitForAcks), "later")
}

//go:build unix

package faults

import (
	"os"
	"strings"
	"sync"
	"testing"

	_ "github.com/anymq-go/anymq/backends/all"
	_ "github.com/anymq-go/anymq/backends/sqlite"
	"github.com/anymq-go/anymq/integration"
	"github.com/anymq-go/anymq/integration/faults/internal/process"
	"github.com/anymq-go/anymq/integration/faults/internal/worker"
	"github.com/anymq-go/anymq/internal/need"
)

// brokerVariable gives a scenario's process the broker that its parent started.
const brokerVariable = "ANYMQ_FAULTS_PARENT_BROKER"

// scenariosAtOnce suits two cores, as the scenarios mostly wait.
const scenariosAtOnce = 6

// oneCluster makes the clusters take turns, since six nodes starve each other on two cores.
var oneCluster sync.Mutex

func TestMain(m *testing.M) {
	worker.Sender.Play()
	worker.Consumer.Play()
	victim.Play()
	relay.Play()
	need.RunUnlessShort(m)
}

// quickRetry is for a delayed message that a fault catches between two queues.
// RabbitMQ tries that move again only after three minutes by default.
var quickRetry = integration.File("/etc/rabbitmq/advanced.config", []byte("[{rabbit, [{dead_letter_worker_publisher_confirm_timeout, 5000}]}].\n"))

func TestRabbitMQ(t *testing.T) {
	// Some of a cluster's work waits until it gives up on a silent node, for a minute by default.
	testBroker(t, integration.RabbitMQ, quickRetry, integration.Setting("net_ticktime", "12"))
}

func TestKafka(t *testing.T) {
	// With the defaults, three nodes on a busy machine can fail to elect a controller.
	testBroker(t, integration.Kafka,
		integration.Setting("controller.quorum.request.timeout.ms", "6000"),
		integration.Setting("controller.quorum.election.timeout.ms", "2000"),
		integration.Setting("controller.quorum.fetch.timeout.ms", "4000"),
		integration.Setting("initial.broker.registration.timeout.ms", "240000"))
}

type starter func(testing.TB, ...integration.Option) *integration.Broker

type scenario struct {
	name string
	run  func(*rig)
}

// scenarios harm only their own proxies and processes, so they share a broker.
// The slowest come first.
var scenarios = []scenario{
	{"fatal-message-listen", fatalMessage(1)},
	{"fatal-message-listen-concurrently", fatalMessage(4)},
	{"fatal-message-receive", fatalMessage(0)},
	{"closed-from-many-places", closedFromManyPlaces},
	{"crash-inside-commit", crashInsideCommit},
	{"every-host", everyHost},
	{"broker-stops-reading", brokerStopsReading},
	{"calls-return-refusing", callsReturn(refusing)},
	{"calls-return-silent", callsReturn(silent)},
	{"calls-return-not-reading", callsReturn(notReading)},
	{"zombie", zombie},
	{"stale-deliveries", staleDeliveries},
	{"delivery-across-a-cut", deliveryAcrossCut},
	{"subscription-died", subscriptionDied},
	{"order-under-send-retries", orderUnderSendRetries},
	{"backlog-of-large-messages", largeBacklog},
	{"sends-wait-for-room", sendsWaitForRoom},
}

func testBroker(t *testing.T, start starter, options ...integration.Option) {
	if url := os.Getenv(brokerVariable); url != "" {
		t.Run("node", func(t *testing.T) {
			for _, s := range scenarios {
				t.Run(s.name, func(t *testing.T) { runAndCheckLeaks(t, url, s.run) })
			}
		})
		return
	}
	t.Parallel()
	t.Run("node", func(t *testing.T) {
		broker := start(t, append(options, integration.Dedicated())...)
		runScenarios(t, broker.URL)
		if worker.IsKafka(broker.URL) {
			t.Run("late-commit", func(t *testing.T) { lateCommit(newRig(t, broker.URL)) })
			t.Run("forgotten-groups", func(t *testing.T) { forgottenGroups(newRig(t, broker.URL)) })
		}
		t.Run("restart", func(t *testing.T) { acrossRestart(newRig(t, broker.URL), broker.Nodes[0]) })
		t.Run("mix", func(t *testing.T) { runMix(t, broker, byLength(shortMix, longMix)) })
		t.Run("mix-of-pairs", func(t *testing.T) { runMix(t, broker, byLength(shortPairs, longPairs)) })
		t.Run("mix-of-pools", func(t *testing.T) { runMix(t, broker, byLength(shortPool, longPool)) })
		t.Run("mix-of-retries", func(t *testing.T) { runMix(t, broker, byLength(shortRetries, longRetries)) })
	})
	t.Run("disk", func(t *testing.T) {
		broker := start(t, append(options, integration.Disk(diskSize))...)
		t.Run("mix", func(t *testing.T) { runMix(t, broker, byLength(shortDisk, longDisk)) })
	})
	t.Run("cluster", func(t *testing.T) {
		endTurn := func() {}
		if !*soak { // The long mixes keep that strain, and save minutes by it.
			oneCluster.Lock()
			endTurn = sync.OnceFunc(oneCluster.Unlock)
			t.Cleanup(endTurn)
		}
		broker := start(t, append(options, integration.Nodes(3), integration.Partitionable())...)
		t.Run("mix", func(t *testing.T) { runMix(t, broker, byLength(shortClusterMix, longClusterMix)) })
		t.Run("mix-of-partitions", func(t *testing.T) { runMix(t, broker, byLength(shortPartition, longPartition)) })
		if worker.IsKafka(broker.URL) {
			t.Run("only-copy-crashes", func(t *testing.T) { onlyCopyCrashes(newRig(t, broker.URL), broker.Nodes) })
			t.Run("deposed-leader", func(t *testing.T) { deposedLeader(newRig(t, broker.URL), broker) })
		}
		endTurn() // what follows only waits
		t.Run("idle-on-minority", func(t *testing.T) { idleOnMinority(newRig(t, broker.URL), broker) })
	})
}

func runScenarios(t *testing.T, url string) {
	// Parallel subtests would be limited to the number of cores.
	var running sync.WaitGroup
	slots := make(chan struct{}, scenariosAtOnce)
	for _, s := range scenarios {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			t.Run(s.name, func(t *testing.T) { runAlone(t, url) })
		})
	}
	running.Wait()
}

// runAlone runs the test in a process of its own, where every goroutine, socket
// and byte of heap is that test's.
func runAlone(t *testing.T, url string) {
	command := process.Self("-test.run=^"+strings.ReplaceAll(t.Name(), "/", "$/^")+"$", "-test.v", "-test.timeout=3m")
	command.Env = append(command.Env, brokerVariable+"="+url)
	output, err := command.CombinedOutput()
	if err != nil || !strings.Contains(string(output), "--- PASS: "+t.Name()) {
		t.Fatalf("%v\n%s", err, output)
	}
}

// Package conformance tests that a backend keeps anymq's promises. It uses only
// the public API, so any driver can run it:
//
//	func TestConformance(t *testing.T) {
//		conformance.Run(t, conformance.Options{Config: factory.Config{URL: "mybroker://localhost"}})
//	}
//
// Cases with names such as ACK-3 check behaviour that Jakarta Messaging 3.1
// specifies, or what anymq does in its place. The rest check anymq's own
// promises, failures known from other libraries, and random runs against a
// reference model. Names are the same in every run, so -run 'TestConformance/ACK-3$'
// picks one case. A case that fails says what it was checking.
//
// No case is skipped for any backend, and none asserts speed. Each makes
// destinations with unique names and deletes them, so a broker can be shared.
// None stops the broker or cuts a connection.
package conformance

import (
	"cmp"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/anymq-go/anymq/factory"
)

// Options say what to test, and how hard. Only Config is required.
type Options struct {
	// Config reaches the broker, as a user who may create and delete
	// destinations. Cases build several factories from it, so a memory URL needs
	// a name. They replace its client id and its destinations.
	Config factory.Config
	// Backend holds a backend's own settings for each queue and topic that the
	// cases name. A case that needs some number of partitions sets the driver's
	// Description.PartitionsKey over them.
	Backend factory.BackendSettings

	// Parallel is how many cases run at once, whatever go test's -parallel says:
	// they spend most of their time waiting. The default is 16.
	Parallel int
	// Patience is how long a case waits for each thing that must happen. The
	// default is one minute.
	Patience time.Duration
	// Quiet is how long a case watches for something that must not happen, where
	// no later message can prove it. A watch starts once a marker has
	// passed through another queue. Quiet is also the unit of delays. Make it
	// longer than a delivery usually takes. The default is 500 ms.
	Quiet time.Duration

	// ModelRuns is how many seeds the model test tries. The default is 6.
	ModelRuns int
	// Backlog is how many messages of 4 KiB wait in the test of a consumer's
	// memory. The default is 50,000, and the least is 20,000.
	Backlog int
}

func (o Options) withDefaults() Options {
	o.Parallel = max(1, cmp.Or(o.Parallel, 16))
	o.Patience = cmp.Or(o.Patience, time.Minute)
	o.Quiet = cmp.Or(o.Quiet, 500*time.Millisecond)
	o.ModelRuns = cmp.Or(o.ModelRuns, 6)
	o.Backlog = max(20_000, cmp.Or(o.Backlog, 50_000))
	return o
}

// Run runs every case as a subtest of t, and returns when all have ended. One
// case measures the process's heap, so no other test should run beside it.
func Run(t *testing.T, options Options) {
	t.Helper()
	options = options.withDefaults()
	if _, err := factory.New(options.Config); err != nil {
		t.Fatal(err)
	}
	markers := &courier{options: options}
	defer func() {
		if err := markers.close(); err != nil {
			t.Errorf("removing the queue of markers: %v", err)
		}
	}()
	run := func(c testCase) {
		t.Run(c.name, func(t *testing.T) { c.runIn(t, options, markers) })
	}

	var running sync.WaitGroup
	slots := make(chan struct{}, options.Parallel)
	for _, c := range parallelCases(options) {
		slots <- struct{}{}
		running.Go(func() {
			defer func() { <-slots }()
			run(c)
		})
	}
	running.Wait()
	for _, c := range solitaryCases {
		run(c)
	}
}

// A testCase checks one promise.
type testCase struct {
	name    string
	promise string
	run     func(*env)
}

// parallelCases puts the long cases first, so that the short ones fill the gaps.
func parallelCases(options Options) []testCase {
	return slices.Concat(
		handoverCases, scenarioCases, capacityCases, poolCases, modelCases(options.ModelRuns), poolModelCases(options.ModelRuns),
		subscriptionCases, selectorCases, timingCases, orderCases, topicCases,
		connectionCases, sessionCases, ackCases, transactionCases, queueCases,
		temporaryCases, headerCases, propertyCases, bodyCases, listenCases, batchCases, keyCases,
		asyncCases, retryCases, forwardCases, adminCases, statusCases, findCases, deletedCases, restoreCases, claimCases, divertCases,
	)
}

func (c testCase) runIn(t testing.TB, options Options, markers *courier) {
	e := newEnv(t, options)
	e.courier = markers
	defer func() {
		e.tearDown()
		if t.Failed() {
			t.Logf("%s promises: %s", c.name, c.promise)
		}
	}()
	c.run(e)
}

// Command outbox measures the outbox against its two targets: the relay's rate, and
// the time from a commit to its handler.
//
//	go -C bench run ./outbox -write ../docs/performance.md
//	go -C bench run ./outbox -pairs sqlite/memory -size 0.1   # a quick try
//
// It uses the servers that scripts/brokers starts, and files in the temporary folder.
package main

import (
	"context"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"runtime/pprof"
	"strings"
	"time"

	"github.com/anymq-go/anymq/bench/internal/page"
)

const allPairs = "postgres/postgres,postgres/rabbitmq,postgres/kafka,postgres/memory,sqlite/sqlite,sqlite/rabbitmq,sqlite/kafka,sqlite/memory"

// The targets.
const (
	leastShare = 0.5
	mostTimes  = 20
)

func main() {
	log.SetFlags(0)
	if err := run(os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(args []string, out io.Writer) error {
	flags := flag.NewFlagSet("outbox", flag.ContinueOnError)
	pairs := flags.String("pairs", allPairs, "each application's database, and its backend")
	size := flags.Float64("size", 1, "a factor for the numbers of messages")
	file := flags.String("write", "", "a page whose tables to replace")
	profile := flags.String("cpuprofile", "", "a file for a CPU profile")
	if err := flags.Parse(args); err != nil {
		return err
	}
	if *profile != "" {
		samples, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer samples.Close()
		if err := pprof.StartCPUProfile(samples); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}

	s := sizes{messages: max(10, int(15_000**size)), samples: max(3, int(100**size))}
	var results []result
	draining := map[string]float64{}
	for pair := range strings.SplitSeq(*pairs, ",") {
		var r result
		var err error
		started := time.Now()
		r.database, r.backend, _ = strings.Cut(pair, "/")
		if draining[r.database] == 0 {
			err = withRig(r.database, r.database, func(ctx context.Context, on *rig) (err error) {
				draining[r.database], err = on.drain(ctx, s.messages)
				return err
			})
		}
		if r.draining = draining[r.database]; err == nil {
			err = withRig(r.database, r.backend, func(ctx context.Context, on *rig) (err error) {
				r.figures, err = on.measure(ctx, s)
				return err
			})
		}
		// The page is written after each pair, so that a failure keeps the others' figures.
		if results = append(results, r); err == nil && *file != "" {
			err = page.Update(*file, "outbox", func(string) string { return report(results, s, new(page.Targets)) })
		}
		if err != nil {
			return fmt.Errorf("%s: %w", pair, err)
		}
		log.Printf("%s took %v", pair, time.Since(started).Round(100*time.Millisecond))
	}
	var targets page.Targets
	tables := report(results, s, &targets)
	_, err := io.WriteString(out, tables+targets.Table())
	return err
}

type result struct {
	database, backend string
	draining          float64 // of the database as a backend
	figures
}

func report(results []result, s sizes, targets *page.Targets) string {
	var rates, latencies [][]string
	for _, r := range results {
		lower, times := min(r.async, r.draining), float64(r.commit)/float64(r.send)
		database, backend := titles[r.database], titles[r.backend]
		pair := database + " to " + backend + ": "
		share := func(work string, rate float64) string {
			targets.AtLeast(pair+"the relay's share, "+work, rate/lower, leastShare)
			return fmt.Sprintf("%s (%s)", page.Figure(rate), page.Figure(rate/lower))
		}
		rates = append(rates, []string{database, backend, page.Figure(r.async), page.Figure(r.draining),
			share("no groups", r.relay), share("1,000 groups", r.grouped), share("one group", r.oneGroup)})
		targets.AtMost(pair+"a commit's latency, of a send's", times, mostTimes)
		latencies = append(latencies, []string{database, backend, micros(r.send), micros(r.commit), page.Figure(times)})
	}
	return page.Table([]string{"database", "backend", "`SendAsync`", "draining", "relay, no groups", "1,000 groups", "one group"}, rates) +
		page.Table([]string{"database", "backend", "send to handler, µs", "commit to handler, µs", "times"}, latencies) +
		fmt.Sprintf("One run each, of %s messages (%s for one group) and %d timings, on %s.\n\n",
			page.Commas(s.messages), page.Commas(s.oneGroup()), s.samples, page.Machine())
}

var titles = map[string]string{"postgres": "PostgreSQL", "sqlite": "SQLite", "rabbitmq": "RabbitMQ", "kafka": "Kafka", "memory": "memory"}

func micros(d time.Duration) string { return page.Figure(d.Seconds() * 1e6) }

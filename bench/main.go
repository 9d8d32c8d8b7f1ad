// Bench measures anymq against the raw drivers, franz-go, Watermill and Go CDK, and
// measures how anymq's cost grows and how pools of workers fare. It prints its
// tables as Markdown, and then how the figures stand against their targets.
//
//	cd bench
//	go run .                                   # the comparison
//	go run . -scale                            # the scaling figures
//	go run . -pools                            # pools of workers
//	go run . -idle                             # 500 idle Kafka queues on one connection
//	go run . -delays                           # 20,000 delayed messages that are due at once
//	go run . -brokers kafka -works listen -cpuprofile profiles
//
// The brokers are those in ANYMQ_TEST_AMQP_URL and ANYMQ_TEST_KAFKA_URL. Each run
// has a queue of its own, whose count is checked and which is then deleted. A
// wrong count fails the command; a missed target does not.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/anymq-go/anymq/bench/internal/contender"
	"github.com/anymq-go/anymq/bench/internal/page"
)

const (
	memory   = "memory"
	rabbitMQ = "rabbitmq"
	kafka    = "kafka"
)

type options struct {
	brokers, works, contenders []string
	rounds                     int
	size                       float64
	scale, pools, idle, delays bool
	profiles, page             string
	progress                   io.Writer
	targets                    page.Targets
}

// count and span shrink or stretch a run by the -size flag.
func (o *options) count(n int) int                    { return max(int(float64(n)*o.size), 2) }
func (o *options) span(d time.Duration) time.Duration { return time.Duration(float64(d) * o.size) }

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // the first interrupt cleans up, and a second ends the program
	err := run(ctx, os.Args[1:], os.Stdout, os.Stderr)
	if err != nil && !errors.Is(err, flag.ErrHelp) {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, args []string, out, progress io.Writer) error {
	o, err := parse(args, progress)
	if err != nil {
		return err
	}
	brokers := map[string]contender.Broker{}
	for _, name := range o.brokers {
		if name == memory {
			continue
		}
		broker, err := openBroker(name)
		if err != nil {
			return err
		}
		defer broker.Close()
		brokers[name] = broker
	}
	if o.scale {
		rows, err := measureScaling(ctx, o, brokers)
		return publish(o, out, err, []section{{name: "scaling", text: scalingTables(rows)}}, "")
	}
	if o.pools {
		tables, err := measurePools(ctx, o, brokers)
		return publish(o, out, err, []section{{name: "pools", text: tables}}, "")
	}
	if o.idle {
		text, err := measureIdle(ctx, o, brokers[kafka])
		return publish(o, out, err, []section{{name: "idle", text: text}}, "")
	}
	if o.delays {
		tables, err := measureDelays(ctx, o, brokers)
		return publish(o, out, err, []section{{name: "delays", text: tables}}, "")
	}
	found, err := compare(ctx, o, brokers)
	return publish(o, out, err, []section{
		{name: "comparison", text: found.comparisonTables(&o.targets)},
		{name: "details", text: found.detailTable()},
	}, found.chart())
}

func openBroker(name string) (contender.Broker, error) {
	variable, open := "ANYMQ_TEST_AMQP_URL", contender.OpenRabbitMQ
	if name == kafka {
		variable, open = "ANYMQ_TEST_KAFKA_URL", contender.OpenKafka
	}
	url := os.Getenv(variable)
	if url == "" {
		return nil, fmt.Errorf("%s is not set; set it, or leave %s out of -brokers", variable, name)
	}
	return open(url)
}

func parse(args []string, progress io.Writer) (*options, error) {
	o := &options{progress: progress}
	allBrokers := []string{rabbitMQ, kafka, memory}
	flags := flag.NewFlagSet("bench", flag.ContinueOnError)
	flags.SetOutput(progress)
	brokers := flags.String("brokers", "", "some of "+strings.Join(allBrokers, ","))
	contenders := flags.String("contenders", "", "some of "+strings.Join(contender.Names, ","))
	chosen := flags.String("works", "", "some of "+strings.Join(workNames(), ",")+"\nor, with -scale, of "+strings.Join(scenarioNames(), ",")+
		"\nor, with -pools, of "+strings.Join(poolWorkNames(), ","))
	flags.IntVar(&o.rounds, "rounds", 5, "how often each contender does each work; the other measurements run once")
	flags.Float64Var(&o.size, "size", 1, "multiplies each run's length or message count")
	flags.BoolVar(&o.scale, "scale", false, "measure how anymq's cost grows, in place of the comparison")
	flags.BoolVar(&o.pools, "pools", false, "measure pools of workers, in place of the comparison")
	flags.BoolVar(&o.idle, "idle", false, "measure idle Kafka queues on one connection, in place of the comparison")
	flags.BoolVar(&o.delays, "delays", false, "measure a burst of delayed messages, in place of the comparison")
	flags.StringVar(&o.profiles, "cpuprofile", "", "write each run's CPU profile into this `directory`")
	flags.StringVar(&o.page, "write", "", "replace the tables in this Markdown `file`, and the chart beside it")
	if err := flags.Parse(args); err != nil {
		return nil, err
	}
	if flags.NArg() > 0 {
		return nil, fmt.Errorf("%q is not a flag; see -help", flags.Arg(0))
	}
	if o.rounds < 1 || !(o.size > 0) {
		return nil, errors.New("-rounds and -size must be above 0")
	}
	known := workNames()
	switch {
	case o.scale && o.pools, o.idle && o.delays, (o.idle || o.delays) && (o.scale || o.pools):
		return nil, errors.New("give only one of -scale, -pools, -idle and -delays")
	case o.delays:
		allBrokers = []string{rabbitMQ, memory}
	case o.idle:
		allBrokers = []string{kafka}
	case o.scale:
		known = scenarioNames()
	case o.pools:
		known = poolWorkNames()
	}
	var errs [3]error
	o.brokers, errs[0] = pick("-brokers", *brokers, allBrokers)
	o.contenders, errs[1] = pick("-contenders", *contenders, contender.Names)
	o.works, errs[2] = pick("-works", *chosen, known)
	return o, errors.Join(errs[:]...)
}

// pick returns those of known that a list with commas names, or all for an empty list.
func pick(flag, list string, known []string) ([]string, error) {
	if list == "" {
		return known, nil
	}
	names := strings.Split(list, ",")
	for _, name := range names {
		if !slices.Contains(known, name) {
			return nil, fmt.Errorf("%s has no %q; choose from %s", flag, name, strings.Join(known, ","))
		}
	}
	return slices.DeleteFunc(slices.Clone(known), func(name string) bool { return !slices.Contains(names, name) }), nil
}

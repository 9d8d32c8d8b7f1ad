// Command sql compares anymq's SQL backends with River, watermill-sql and goqite.
//
//	go -C bench run ./sql -write ../docs/performance.md # everything, in about ten minutes
//	go -C bench run ./sql -works send,drain,latency     # the comparison alone
//	go -C bench run ./sql -size 0.01 -rounds 1          # a quick try
//
// It uses the server in ANYMQ_TEST_POSTGRES_URL, where each run makes a schema of
// its own, and files in the temporary folder. Every commit of a send or an
// acknowledgement is synced, for each library.
package main

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"path/filepath"
	"runtime/pprof"
	"slices"
	"strings"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/anymq-go/anymq/bench/internal/page"
)

// A queue is one library's queue, in a database of its own.
type queue interface {
	// send returns once the message is stored.
	send(ctx context.Context, body []byte) error
	// load stores a backlog, by the quickest means.
	load(ctx context.Context, body []byte, count int) error
	// consume calls handle for each message until ctx ends, and returns once the acknowledgements are stored.
	consume(ctx context.Context, handle func(body []byte)) error
}

// A place is an empty schema or a new file.
type place struct {
	url, schema string
	light       bool // the load will be, so a library should favour latency
	onEnd       func(func())
}

type contender struct {
	name string
	open func(context.Context, place) (queue, error)
}

var contenders = map[string][]contender{
	"postgres": {{"anymq", openAnymq}, {"River", openRiver}, {"watermill-sql", openWatermill}},
	"sqlite":   {{"anymq", openAnymq}, {"goqite", openGoqite}},
}

func main() {
	log.SetFlags(0)
	if err := run(context.Background(), os.Args[1:], os.Stdout); err != nil {
		log.Fatal(err)
	}
}

type options struct {
	databases, works []string
	size             float64
	rounds           int
	page, profile    string
	targets          *page.Targets
}

func parse(args []string) (o options, err error) {
	flags := flag.NewFlagSet("sql", flag.ContinueOnError)
	databases := flags.String("databases", "postgres,sqlite", "the databases to use")
	works := flags.String("works", strings.Join(workNames, ","), "the works to run")
	flags.Float64Var(&o.size, "size", 1, "a factor for the numbers of messages and the durations")
	flags.IntVar(&o.rounds, "rounds", 3, "how often each comparison runs; the median is shown")
	flags.StringVar(&o.page, "write", "", "replace the measured rows in this Markdown `file`")
	flags.StringVar(&o.profile, "cpuprofile", "", "write a CPU profile of the whole run to this `file`")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	o.databases, o.works, o.targets = strings.Split(*databases, ","), strings.Split(*works, ","), new(page.Targets)
	switch {
	case slices.ContainsFunc(o.databases, func(name string) bool { return contenders[name] == nil }):
		err = errors.New("-databases takes postgres and sqlite")
	case slices.ContainsFunc(o.works, func(name string) bool { return !slices.Contains(workNames, name) }):
		err = errors.New("-works takes " + strings.Join(workNames, ", "))
	case o.rounds < 1 || !(o.size > 0) || flags.NArg() > 0:
		err = errors.New("-rounds and -size must be above 0, and there are only flags; see -help")
	}
	return o, err
}

// run prints each row as it is measured, and writes it to the page.
func run(ctx context.Context, args []string, out io.Writer) error {
	o, err := parse(args)
	if err != nil {
		return err
	}
	if o.profile != "" {
		file, err := os.Create(o.profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	ctx, cancel := context.WithTimeout(ctx, time.Duration(o.rounds)*15*time.Minute)
	defer cancel()
	for _, name := range o.works {
		rows, err := measure(ctx, o, name)
		for _, row := range rows {
			fmt.Fprintln(out, "|", strings.Join(row, " | "), "|")
		}
		if err == nil && o.page != "" {
			err = publish(o, rows)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	_, err = io.WriteString(out, "\n"+o.targets.Table())
	return err
}

func measure(ctx context.Context, o options, name string) (rows [][]string, err error) {
	if name == "snapshot" {
		return snapshotRows(ctx, o)
	}
	for _, database := range o.databases {
		var row []string
		if name == "backlog" {
			row, err = backlogRow(ctx, o, database)
		} else {
			row, err = comparisonRow(ctx, o, database, comparisons[name])
		}
		if err != nil {
			return rows, fmt.Errorf("%s: %w", database, err)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// A rig is a contender's queue in a place of its own.
type rig struct {
	queue
	place
	endings []func()
}

func newRig(ctx context.Context, database string, c contender, light bool) (*rig, error) {
	r := &rig{}
	r.place = place{light: light, onEnd: func(end func()) { r.endings = append(r.endings, end) }}
	err := r.make(ctx, database)
	if err == nil {
		r.queue, err = c.open(ctx, r.place)
	}
	if err != nil {
		r.close()
		return nil, fmt.Errorf("%s: %w", c.name, err)
	}
	return r, nil
}

func (r *rig) close() {
	for _, end := range slices.Backward(r.endings) {
		end()
	}
}

func (p *place) make(ctx context.Context, database string) error {
	if database == "sqlite" {
		folder, err := os.MkdirTemp("", "anymq-bench")
		p.url = "sqlite:" + filepath.Join(folder, "queue.db")
		p.onEnd(func() { _ = os.RemoveAll(folder) })
		return err
	}
	if p.url = os.Getenv("ANYMQ_TEST_POSTGRES_URL"); p.url == "" {
		return errors.New(`set ANYMQ_TEST_POSTGRES_URL, as eval "$(scripts/brokers up)" does`)
	}
	p.schema = "bench_" + strings.ToLower(rand.Text()[:8])
	db, err := p.open()
	if err != nil {
		return err
	}
	p.onEnd(func() { _, _ = db.Exec("DROP SCHEMA " + p.schema + " CASCADE") })
	_, err = db.ExecContext(ctx, "CREATE SCHEMA "+p.schema)
	return err
}

func (p *place) open() (db *sql.DB, err error) {
	if path, ok := strings.CutPrefix(p.url, "sqlite:"); ok {
		db, err = sql.Open("sqlite", path+"?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_pragma=fullfsync(ON)")
	} else {
		db, err = sql.Open("pgx", p.url)
	}
	if err == nil {
		p.onEnd(func() { _ = db.Close() })
	}
	return db, err
}

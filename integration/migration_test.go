package integration_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	_ "github.com/anymq-go/anymq/backends/sqlite"
	"github.com/anymq-go/anymq/cli"
	"github.com/anymq-go/anymq/factory"
	"github.com/anymq-go/anymq/integration"
	"github.com/anymq-go/anymq/message"
	"github.com/anymq-go/anymq/naming"
)

// A migration follows one part of docs/guides/migrating.md, with that page's own file and commands.
type migration struct {
	brokerTest
	from, to     string
	file, prefix string
	settings     []string // flags that stand in for the variables
	commands     [][]string

	handled, answered sync.Map
}

func TestMigrationGuide(t *testing.T) {
	t.Parallel()
	guide, err := os.ReadFile("../docs/guides/migrating.md")
	if err != nil {
		t.Fatal(err)
	}
	queues, topics, _ := strings.Cut(string(guide), "## Topics")
	for name, ends := range map[string][2]func(testing.TB, ...integration.Option) *integration.Broker{
		"RabbitMQ to Kafka": {integration.RabbitMQ, integration.Kafka}, "Kafka to RabbitMQ": {integration.Kafka, integration.RabbitMQ},
		"SQLite to Postgres": {sqliteFile, integration.Postgres},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			from, to := ends[0](t).URL, ends[1](t).URL
			t.Run("a queue, and back", func(t *testing.T) { newMigration(t, queues, from, to).moveQueue() })
			t.Run("a topic", func(t *testing.T) { newMigration(t, topics, from, to).moveTopic() })
		})
	}
}

func newMigration(t *testing.T, guide, from, to string) *migration {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	t.Cleanup(cancel)
	m := &migration{from: from, to: to, file: filepath.Join(t.TempDir(), "anymq.yaml"), prefix: "move-" + strings.ToLower(rand.Text()[:8]) + "."}
	m.T, m.ctx = t, ctx
	m.ok(os.WriteFile(m.file, []byte(regexp.MustCompile("(?s)```yaml(.*?)```").FindStringSubmatch(guide)[1]), 0o600))
	for _, command := range regexp.MustCompile(`(?m)^ +anymq (.*)`).FindAllStringSubmatch(guide, -1) {
		m.commands = append(m.commands, strings.Fields(command[1]))
	}
	for name, url := range map[string]string{"jms/Main": from, "jms/Old": from, "jms/New": to} {
		m.settings = append(m.settings, "--set=factories."+name+".url="+url, "--set=factories."+name+".prefix="+m.prefix)
	}
	return m
}

func (m *migration) try(ctx context.Context, args ...string) (string, error) {
	var out, progress bytes.Buffer
	if cli.Run(ctx, append(append([]string{"--config", m.file}, m.settings...), args...), strings.NewReader(""), &out, &progress) != 0 {
		return out.String(), fmt.Errorf("anymq %q failed: %s", args, &progress)
	}
	return out.String(), nil
}

func (m *migration) run(ctx context.Context, args ...string) string {
	out, err := m.try(ctx, args...)
	if err != nil {
		m.Error(err)
	}
	return out
}

// deleteAtEnd removes destinations from both brokers.
func (m *migration) deleteAtEnd(destinations ...string) {
	m.Cleanup(func() {
		for end, url := range map[string]string{"jms/Old": m.from, "jms/New": m.to} {
			for _, d := range destinations {
				_, _ = m.try(m.ctx, "--profile=migration", "--factory", end, "delete", d, "--yes") // some were never made
			}
			if strings.HasPrefix(url, "amqp") {
				deletePlanned(m.T, url, m.run(m.ctx, "--profile=migration", "--factory", end, "plan", "--format=json"))
			}
		}
	})
}

// program connects as one does that knows nothing of the migration.
func (m *migration) program(url string) *factory.Connection {
	dir, err := naming.Load(m.file, naming.Set("factories.jms/Main.url", url), naming.Set("factories.jms/Main.prefix", m.prefix))
	m.ok(err)
	cf, err := dir.ConnectionFactory("")
	m.ok(err)
	conn, err := m.tryConnect(cf.Config())
	m.ok(err)
	return conn
}

// inBackground runs work until the function that it returns is called.
func (m *migration) inBackground(work func(context.Context)) (stop func()) {
	ctx, cancel := context.WithCancel(m.ctx)
	var running sync.WaitGroup
	running.Go(func() { work(ctx) })
	stop = func() { cancel(); running.Wait() }
	m.Cleanup(stop)
	return stop
}

func (m *migration) start(command []string) (stop func()) {
	return m.inBackground(func(ctx context.Context) { m.run(ctx, command...) })
}

func (m *migration) listen(url string, from message.Destination, handler factory.Handler) (stop func()) {
	conn := m.program(url)
	return m.inBackground(func(ctx context.Context) {
		err := conn.Listen(ctx, from, handler)
		if closing := conn.Close(); ctx.Err() == nil || closing != nil {
			m.Errorf("the consumer ended with %v and %v", err, closing)
		}
	})
}

func (m *migration) await(what *sync.Map, names ...string) {
	m.Helper()
	for _, name := range names {
		m.eventually(name, func() bool { _, ok := what.Load(name); return ok })
	}
}

func (m *migration) checkEmpty(status []string) {
	m.Helper()
	if row := m.run(m.ctx, append(status, "--format=json")...); !strings.Contains(row, `"ready":0`) || !strings.Contains(row, `"failed":0`) {
		m.Errorf("the broker that was left has %s", row)
	}
}

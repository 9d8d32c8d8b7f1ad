package main

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/anymq-go/anymq/bench/internal/contender"
)

func TestMemoryRunsFillThePage(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	var blank strings.Builder
	for _, name := range []string{"comparison", "details", "scaling", "pools", "delays"} {
		blank.WriteString("kept\n<!-- " + name + " -->\nstale\n<!-- /" + name + " -->\n")
	}
	if err := os.WriteFile(page, []byte(blank.String()), 0o600); err != nil {
		t.Fatal(err)
	}
	for _, mode := range []string{"-rounds=1", "-scale", "-pools", "-delays"} {
		if err := run(t.Context(), []string{mode, "-brokers=memory", "-size=0.002", "-write", page}, io.Discard, io.Discard); err != nil {
			t.Fatal(err)
		}
	}
	content, err := os.ReadFile(page)
	if err != nil {
		t.Fatal(err)
	}
	text := string(content)
	wanted := []string{"| send, receive, ack (allocations) |", "| trip | watermill |", "| trip | gocdk |",
		"| good messages, when 5% of 80 always fail |", "| good messages behind 200 that", "| other partitions,", "| three workers,",
		"| the last of 40 messages that are due at once |", "| a delay of 150 ms on another queue"}
	for _, s := range scenarios {
		wanted = append(wanted, s.title)
	}
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("the page lacks %q", want)
		}
	}
	if strings.Contains(text, "stale") || strings.Contains(text, "target") || strings.Count(text, "kept\n") != 5 {
		t.Errorf("the tables alone should have changed:\n%s", text)
	}
}

func TestARatioTakesTheBestRivalsMedian(t *testing.T) {
	found := results{}
	for name, latencies := range map[string][]float64{
		contender.Anymq: {110, 900, 100}, contender.Raw: {200}, contender.RawAlt: {100},
	} {
		for _, latency := range latencies {
			c := cell{kafka, "latency", name}
			found[c] = append(found[c], sample{p50: latency})
		}
	}
	for _, c := range []struct {
		lowIsGood bool
		target    target
		want      string
	}{
		{true, target{rivals: raws}, "1.10 of raw"},
		{false, target{rivals: raws}, "0.55 of raw"},
		{false, target{rivals: peers}, "NaN of the better peer"},
		{true, target{}, "110.00"},
	} {
		m := measure{work: "latency", of: func(s sample) float64 { return s.p50 }, lowIsGood: c.lowIsGood}
		if got, of := found.standing(kafka, m, c.target); fmt.Sprintf("%.2f%s", got, of) != c.want {
			t.Errorf("got %v%s, want %s", got, of, c.want)
		}
	}
}

func TestTallyRefusesAWrongCount(t *testing.T) {
	for want, numbers := range map[string][]byte{"1 of 2": {1}, "came twice": {0, 0}, "never sent": {0, 2}} {
		arrived := newTally(2, 1, numberSize, func() {})
		for _, number := range numbers {
			arrived.add([]byte{numberSize - 1: number}, numberSize)
		}
		if _, err := arrived.result(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%v: got %v, want an error with %q", numbers, err, want)
		}
	}
}

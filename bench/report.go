package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/anymq-go/anymq/bench/internal/contender"
	"github.com/anymq-go/anymq/bench/internal/page"
)

var brokerTitles = map[string]string{rabbitMQ: "RabbitMQ", kafka: "Kafka", memory: "Memory"}

var figure, commas, table = page.Figure, page.Commas, page.Table

func (r results) ran(broker string, m measure) bool {
	return !math.IsNaN(r.best(broker, m, contender.Names...))
}

func (r results) comparisonTables(targets *page.Targets) string {
	var text strings.Builder
	for _, broker := range []string{rabbitMQ, kafka, memory} {
		header, columns := []string{brokerTitles[broker], "anymq", "raw"}, [][]string{{contender.Anymq}, raws}
		if broker == kafka {
			header, columns = append(header, "franz-go"), append(columns, []string{contender.Franz})
		}
		header, columns = append(header, "Watermill", "Go CDK"), append(columns, []string{contender.Watermill}, []string{contender.GoCDK})
		var rows [][]string
		for _, m := range measures {
			if !r.ran(broker, m) {
				continue
			}
			row := []string{m.title + " (" + m.unit + ")"}
			for _, names := range columns {
				row = append(row, figure(r.best(broker, m, names...)))
			}
			rows = append(rows, append(row, r.ratios(broker, m, targets)))
		}
		text.WriteString(table(append(header, "anymq's ratio"), rows))
	}
	return text.String()
}

// detailTable shows how far the rounds differ, and what a message costs the client.
func (r results) detailTable() string {
	var rows [][]string
	for _, broker := range []string{rabbitMQ, kafka, memory} {
		for _, w := range works {
			for _, name := range contender.Names {
				c := cell{broker, w.name, name}
				if len(r[c]) == 0 {
					continue
				}
				median := func(of func(sample) float64) string { return figure(r.quantile(c, of, 0.5)) }
				of, unit := rate, " msg/s"
				if w.name == "latency" {
					of, unit = func(s sample) float64 { return s.p50 }, " µs"
				}
				rows = append(rows, []string{broker, w.name, name, median(of) + unit,
					figure(r.quantile(c, of, 0)) + " to " + figure(r.quantile(c, of, 1)),
					median(func(s sample) float64 { return s.CPU }), median(func(s sample) float64 { return s.Allocs }),
					median(func(s sample) float64 { return s.Bytes }), median(func(s sample) float64 { return s.Calls })})
			}
		}
	}
	return table([]string{"broker", "work", "contender", "median", "range", "CPU µs", "allocations", "bytes", "reads and writes"}, rows)
}

// A section is the text between <!-- name --> and <!-- /name --> in the page.
type section struct{ name, text string }

// publish prints what was measured, even after a failure, and otherwise also updates the page.
func publish(o *options, out io.Writer, failure error, sections []section, chart string) error {
	if sections[0].text == "" {
		return failure
	}
	method := fmt.Sprintf("Medians of %d rounds", o.rounds)
	if o.scale || o.pools || o.idle || o.delays {
		method = "One run each"
	}
	if o.size != 1 {
		method += fmt.Sprintf(" at -size %g", o.size)
	}
	sections[0].text += method + ", on " + page.Machine() + ".\n\n"
	for _, s := range sections {
		fmt.Fprint(out, s.text)
	}
	fmt.Fprint(out, o.targets.Table())
	if failure != nil || o.page == "" {
		return failure
	}
	for _, s := range sections {
		if err := page.Update(o.page, s.name, func(string) string { return s.text }); err != nil {
			return err
		}
	}
	if chart == "" {
		return nil
	}
	return os.WriteFile(strings.TrimSuffix(o.page, filepath.Ext(o.page))+".svg", []byte(chart), 0o644)
}

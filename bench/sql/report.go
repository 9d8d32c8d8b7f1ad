package main

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/anymq-go/anymq/bench/internal/page"
)

var titles = map[string]string{"postgres": "PostgreSQL", "sqlite": "SQLite"}

var header = []string{"work", "anymq", "against", "anymq's ratio"}

func comparisonRow(ctx context.Context, o options, database string, work comparison) ([]string, error) {
	medians, err := compare(ctx, o, database, work)
	if err != nil {
		return nil, err
	}
	var peers []string
	for i, c := range contenders[database][1:] {
		peers = append(peers, c.name+" "+page.Figure(medians[i+1]))
	}
	best, judge := slices.Max(medians[1:]), o.targets.AtLeast
	if work.light {
		best, judge = slices.Min(medians[1:]), o.targets.AtMost
	}
	title, ratio := titles[database]+": "+work.title, medians[0]/best
	if target, set := work.targets[database]; set {
		judge(title+", of the better peer", ratio, target)
	}
	rival := contenders[database][1+slices.Index(medians[1:], best)].name
	return []string{title, page.Figure(medians[0]), strings.Join(peers, "; "), fmt.Sprintf("%.2f of %s", ratio, rival)}, nil
}

// steadinessRow compares anymq under strain with itself at ease.
func steadinessRow(o options, database, work string, strained pace, easeTitle string, atEase pace) []string {
	show := func(p pace) string { return fmt.Sprintf("%s in %d MiB", page.Figure(p.rate), p.memory>>20) }
	title, ratio := titles[database]+": "+work, strained.rate/atEase.rate
	o.targets.AtLeast(title+", of the usual rate", ratio, 0.8)
	return []string{title, show(strained), easeTitle + ": " + show(atEase), fmt.Sprintf("%.2f of that rate", ratio)}
}

// publish replaces the page's rows of the same works, and keeps the others.
func publish(o options, measured [][]string) error {
	return page.Update(o.page, "sql", func(old string) string {
		var rows [][]string
		for line := range strings.Lines(old) {
			if cells := strings.Split(strings.Trim(line, "| \n"), " | "); len(cells) == len(header) && strings.Contains(cells[0], ": ") {
				rows = append(rows, cells)
			}
		}
		for _, row := range measured {
			if o.size != 1 {
				row[len(row)-1] += fmt.Sprintf(", at -size %g", o.size)
			}
			if i := slices.IndexFunc(rows, func(other []string) bool { return other[0] == row[0] }); i >= 0 {
				rows[i] = row
			} else {
				rows = append(rows, row)
			}
		}
		slices.SortStableFunc(rows, func(a, b []string) int { return strings.Compare(strings.Fields(a[0])[0], strings.Fields(b[0])[0]) })
		return page.Table(header, rows) + fmt.Sprintf("Comparisons are medians of %d rounds, on %s.\n\n", o.rounds, page.Machine())
	})
}

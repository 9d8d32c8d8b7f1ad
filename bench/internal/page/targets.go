package page

import (
	"fmt"
	"math"
)

// Targets judges figures. That is for whoever tunes the code, so it is printed and never written into the page.
type Targets struct{ rows [][]string }

// AtLeast judges a figure against a lower bound. NaN stands for one that was not measured,
// and infinity for a run that stalled, which misses any target.
func (t *Targets) AtLeast(what string, got, bound float64) {
	t.add(what, got, "≥", bound, got >= bound)
}

// AtMost judges a figure against an upper bound.
func (t *Targets) AtMost(what string, got, bound float64) {
	t.add(what, got, "≤", bound, got <= bound)
}

func (t *Targets) add(what string, got float64, sign string, bound float64, met bool) {
	verdict := "**missed**"
	if math.IsNaN(got) {
		verdict = "not measured"
	} else if met && !math.IsInf(got, 0) {
		verdict = "met"
	}
	t.rows = append(t.rows, []string{what, Figure(got), fmt.Sprintf("%s %s", sign, Figure(bound)), verdict})
}

// Table returns the verdicts so far.
func (t *Targets) Table() string {
	return Table([]string{"figure", "measured", "target", "verdict"}, t.rows)
}

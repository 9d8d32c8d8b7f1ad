// Package page writes figures and tables into a Markdown page.
package page

import (
	"fmt"
	"math"
	"os"
	"runtime"
	"strconv"
	"strings"
)

// Figure writes three significant digits, or a dash for what was not measured.
func Figure(v float64) string {
	if math.IsNaN(v) || math.IsInf(v, 0) {
		return "–"
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(v, 'g', 3, 64), 64)
	if rounded < 1 {
		rounded = math.Round(v*100) / 100
	}
	if rounded >= 1000 {
		return Commas(int(rounded))
	}
	return strconv.FormatFloat(rounded, 'f', -1, 64)
}

// Commas writes a number with its thousands set apart.
func Commas(n int) string {
	text := strconv.Itoa(n)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}

// Table returns a Markdown table and a blank line, or nothing if it has no rows.
func Table(header []string, rows [][]string) string {
	if len(rows) == 0 {
		return ""
	}
	line := func(cells []string) string { return "| " + strings.Join(cells, " | ") + " |\n" }
	var text strings.Builder
	text.WriteString(line(header) + "|" + strings.Repeat(" --- |", len(header)) + "\n")
	for _, row := range rows {
		text.WriteString(line(row))
	}
	return text.String() + "\n"
}

// Machine describes the computer and the toolchain.
func Machine() string {
	model := ""
	info, _ := os.ReadFile("/proc/cpuinfo") // only Linux has it
	for line := range strings.Lines(string(info)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == "model name" {
			model = " of " + strings.TrimSpace(value)
		}
	}
	return fmt.Sprintf("%d cores%s, %s/%s, %s", runtime.NumCPU(), model, runtime.GOOS, runtime.GOARCH, runtime.Version())
}

// Update rewrites the text between the lines <!-- name --> and <!-- /name --> of a file.
func Update(file, name string, change func(old string) string) error {
	content, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	opening, closing := "<!-- "+name+" -->\n", "<!-- /"+name+" -->"
	before, rest, _ := strings.Cut(string(content), opening)
	old, after, ok := strings.Cut(rest, closing)
	if !ok {
		return fmt.Errorf("%s needs the lines <!-- %s --> and %s around the place for the table", file, name, closing)
	}
	return os.WriteFile(file, []byte(before+opening+"\n"+change(old)+closing+after), 0o644)
}

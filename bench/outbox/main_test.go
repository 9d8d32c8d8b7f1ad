package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestItWritesItsTable(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	if err := os.WriteFile(page, []byte("before\n<!-- outbox -->\nold\n<!-- /outbox -->\nafter\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	var out strings.Builder
	if err := run([]string{"-pairs=sqlite/sqlite,sqlite/memory", "-size=0.002", "-write", page}, &out); err != nil {
		t.Fatal(err)
	}
	written, err := os.ReadFile(page)
	tables, verdicts, _ := strings.Cut(out.String(), "| figure |") // only the terminal gets verdicts
	if strings.Count(verdicts, "\n| SQLite to ") != 8 {
		t.Errorf("the verdicts are:\n%s", verdicts)
	}
	if want := "before\n<!-- outbox -->\n\n" + tables + "<!-- /outbox -->\nafter\n"; err != nil || string(written) != want || strings.Count(want, "\n| SQLite |") != 4 {
		t.Errorf("%v, and the page is:\n%s", err, written)
	}
}

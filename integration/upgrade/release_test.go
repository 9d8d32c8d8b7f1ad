package upgrade

import (
	"archive/zip"
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/anymq-go/anymq/integration"
	"github.com/anymq-go/anymq/internal/need"
)

const (
	releaseCommit = "7c17daea8f36b51fa5828d194de834c4e782ee24"
	root          = "../.."
	peerFolder    = "integration/upgrade/internal/peer"
)

func ok(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// releasedTree returns the files of the first release. Even in CI it skips where
// there is no history, since a source archive has no way to get it.
func releasedTree(t *testing.T) fs.FS {
	t.Helper()
	need.Time(t)
	need.Program(t, "git")
	git := func(args ...string) *exec.Cmd {
		return exec.CommandContext(t.Context(), "git", append([]string{"-C", root}, args...)...)
	}
	if complaint, err := git("cat-file", "-t", releaseCommit).CombinedOutput(); err != nil {
		t.Skipf("this test needs a git clone that has commit %.7s; in a shallow one, run git fetch --unshallow (%s)", releaseCommit, bytes.TrimSpace(complaint))
	}
	archive, err := git("archive", "--format=zip", "-0", releaseCommit).Output()
	ok(t, err)
	tree, err := zip.NewReader(bytes.NewReader(archive), int64(len(archive)))
	ok(t, err)
	return tree
}

// goIn runs the go command. It inherits GOFLAGS, and so what the other tests have compiled.
func goIn(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", args...)
	cmd.Dir = dir
	cmd.Env = append(cmd.Environ(), env...)
	output, err := cmd.CombinedOutput()
	if err != nil {
		t.Fatalf("go %s: %v\n%s", strings.Join(args, " "), err, output)
	}
	return string(output)
}

// A build is the peer program, as one version of anymq makes it.
type build struct {
	name, path string
	released   bool
}

func buildPeers(t *testing.T, release fs.FS) (released, current build) {
	dir := t.TempDir()
	tree := filepath.Join(dir, "release")
	ok(t, os.CopyFS(tree, release))
	ok(t, os.CopyFS(filepath.Join(tree, peerFolder), os.DirFS(filepath.Join(root, peerFolder))))
	compile := func(name, module string) string {
		path := filepath.Join(dir, name)
		if runtime.GOOS == "windows" {
			path += ".exe"
		}
		goIn(t, module, []string{"GOWORK=off"}, "build", "-buildvcs=false", "-o", path, "./"+peerFolder)
		return path
	}
	return build{"old", compile("old", tree), true}, build{"new", compile("new", root), false}
}

func TestReleasedExamplesPassOnThisCode(t *testing.T) {
	t.Parallel()
	examples, err := fs.Sub(releasedTree(t), "examples")
	ok(t, err)
	env := []string{"ANYMQ_URL=", "ANYMQ_TEST_AMQP_URL=" + integration.RabbitMQ(t).URL, "ANYMQ_TEST_KAFKA_URL=" + integration.Kafka(t).URL}
	module, err := filepath.Abs(root)
	ok(t, err)
	names, err := fs.Glob(examples, "*")
	ok(t, err)

	// They become one module of a user's, in a workspace with this one.
	dir := t.TempDir()
	work := filepath.Join(dir, "go.work")
	ok(t, os.CopyFS(dir, examples))
	ok(t, errors.Join(os.Remove(filepath.Join(dir, "sqlload", "go.mod")), os.Remove(filepath.Join(dir, "sqlload", "go.sum"))))
	env = append(env, "GOWORK="+work, "GORACE=atexit_sleep_ms=0")
	goIn(t, dir, nil, "mod", "init", "example.com/released")
	goIn(t, dir, env, "work", "init", ".", module)

	output := goIn(t, dir, env, "test", "-buildvcs=false", "-count=1", "-vet=off", "-p=2", "./...")
	for _, name := range names {
		if !strings.Contains(output, fmt.Sprintf("ok  \texample.com/released/%s\t", name)) {
			t.Errorf("%s was not tested:\n%s", name, output)
		}
	}
}

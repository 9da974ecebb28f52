// Package deploy_test checks the deployment files as far as that needs no Docker engine.
package deploy_test

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/moby/patternmatcher"
	"github.com/moby/patternmatcher/ignorefile"
	"github.com/nats-io/nats-server/v2/server"

	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

func matches(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile("(?m)"+pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// newPassword runs make-env a few times in a folder of its own.
func newPassword(t *testing.T) string {
	dir := t.TempDir()
	if err := os.CopyFS(dir, os.DirFS("compose")); err != nil {
		t.Fatal(err)
	}
	env := filepath.Join(dir, ".env")
	_ = os.Remove(env) // this checkout may have one
	makeEnv := func() string {
		must.Get(exec.Command("sh", filepath.Join(dir, "make-env")).Output())
		return string(must.Get(os.ReadFile(env)))
	}
	text := makeEnv()
	if mode := must.Get(os.Stat(env)).Mode(); mode != 0o600 || makeEnv() != text {
		t.Errorf(".env has mode %v, or was written again", mode)
	}
	// One from before the dashboard had a token gets that, and keeps the rest.
	older, _, _ := strings.Cut(text, "\nCLFLEET_DASHBOARD_TOKEN=")
	must.Do(os.WriteFile(env, []byte(older), 0o600))
	if newer := makeEnv(); !strings.HasPrefix(newer, older) || len(matches(`^CLFLEET_DASHBOARD_TOKEN=(\w{48})$`, newer)) != 1 {
		t.Errorf("an older .env became\n%s", newer)
	}
	return matches(`^NATS_PASSWORD=(\w{48})$`, text)[0]
}

func TestBrokerSyncsAndAsksForThePassword(t *testing.T) {
	password := newPassword(t)
	if newPassword(t) == password {
		t.Error("two deployments got one password")
	}
	t.Setenv("CLIENT_PASSWORD", strconv.Quote(password))
	t.Setenv("STORE_DIR", strconv.Quote(t.TempDir()))
	t.Setenv("STORE_LIMIT", "-1")
	node := brokertest.Server(t, func(o *server.Options) {
		o.StoreDir = "" // the file names one
		if err := o.ProcessConfigFile("compose/nats.conf"); err != nil {
			t.Fatal(err)
		}
		o.Port, o.HTTPPort = server.RANDOM_PORT, 0
	})
	if !node.Server.JetStreamConfig().SyncAlways {
		t.Error("the server does not sync every write")
	}

	if _, err := jobs.Connect(t.Context(), jobs.Config(node.Config())); !errors.Is(err, jobs.ErrUnavailable) {
		t.Errorf("connecting without the password gave %v", err)
	}
	t.Setenv("NATS_USER", "clfleet")
	t.Setenv("NATS_PASSWORD", password)
	if err := must.Get(jobs.Connect(t.Context(), jobs.Config(node.Config()))).Close(); err != nil {
		t.Error(err)
	}
}

func TestPortsAreOnLoopbackAndImagesArePinned(t *testing.T) {
	var all strings.Builder
	for _, name := range append(must.Get(filepath.Glob("compose/compose*.yaml")), "compose/Dockerfile") {
		all.Write(must.Get(os.ReadFile(name)))
	}
	for what, rule := range map[string]struct{ find, want string }{
		"port":  {`^ +ports:(.*)`, `^( !override)? \["127\.0\.0\.1:\d+:\d+"\]$`},
		"image": {`^(?: +image:|FROM) (\S+)`, `^client$|:v?\d+\.\d+`},
	} {
		found := matches(rule.find, all.String())
		if len(found) == 0 {
			t.Errorf("no %s was found", what)
		}
		for _, text := range found {
			if !regexp.MustCompile(rule.want).MatchString(text) {
				t.Errorf("the %s %q does not match %s", what, text, rule.want)
			}
		}
	}
}

// The script runs here as Slurm runs it, with a worker that only prints its settings.
func TestTheSlurmScriptBecomesAWorkerOfTheLoginNode(t *testing.T) {
	bin := t.TempDir()
	must.Do(os.WriteFile(filepath.Join(bin, "worker"), []byte("#!/bin/sh\necho $PPID $CLFLEET_JOIN $CLFLEET_QUEUE $CLFLEET_EXIT_WHEN_IDLE $CLFLEET_LISTEN $CLFLEET_SLURM_WORKERS \"$@\"\n"), 0o700))
	job := exec.Command("/bin/sh", "slurm/worker.sbatch", "--device", "gpu")
	job.Env = []string{"PATH=" + bin, "HOME=/home/ada", "CLFLEET_LISTEN=:4222", "CLFLEET_SLURM_WORKERS=8"}
	want := strconv.Itoa(os.Getpid()) + " /home/ada/.local/state/clfleet/join.json slurm 2m --device gpu\n"
	if got := string(must.Get(job.Output())); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

// The context is filtered by Docker's own matcher, and built by the Dockerfile's own command.
func TestTheImagesContextBuildsAndHasNoSecret(t *testing.T) {
	rules := must.Get(ignorefile.ReadAll(bytes.NewReader(must.Get(os.ReadFile("compose/Dockerfile.dockerignore")))))
	ignored, root, context := must.Get(patternmatcher.New(rules)), os.DirFS(".."), t.TempDir()
	for _, name := range []string{"deploy/compose/.env", ".git/config", "out/run/y.npy", "cmd/join.json"} {
		if !must.Get(ignored.MatchesOrParentMatches(name)) {
			t.Errorf("%s would be sent", name)
		}
	}
	must.Do(fs.WalkDir(root, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name == "bin" && entry.IsDir(), name == ".git" && entry.IsDir(): // they are large, and other tests write there
			return fs.SkipDir
		case err != nil || entry.IsDir() || must.Get(ignored.MatchesOrParentMatches(name)):
			return err
		}
		must.Do(os.MkdirAll(filepath.Join(context, filepath.Dir(name)), 0o700))
		return os.WriteFile(filepath.Join(context, name), must.Get(fs.ReadFile(root, name)), 0o600)
	}))
	command := matches(`^RUN (make .*)`, string(must.Get(os.ReadFile("compose/Dockerfile"))))[0]
	build := exec.CommandContext(t.Context(), "sh", "-c", command)
	build.Dir, build.Env = context, append(os.Environ(), "VERSION=test", "MAKEFLAGS=")
	if output, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", command, err, output)
	}
	for _, program := range []string{"submit", "worker"} {
		must.Get(exec.CommandContext(t.Context(), filepath.Join(context, "bin", program), "--version").Output())
	}
}

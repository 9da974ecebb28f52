//go:build linux

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){"submit": main, "worker": standingWorker, "goprogram": goProgram})
}

// TestScripts runs each script with an embedded broker of its own, on a real
// device. Every script has the job files of testdata/jobs.
func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir:                 "testdata",
		RequireExplicitExec: true,
		Setup: func(env *testscript.Env) error {
			env.Setenv("CLFLEET_HOME", filepath.Join(env.WorkDir, ".home"))
			env.Setenv("HOME", env.WorkDir)
			return os.CopyFS(env.WorkDir, os.DirFS("testdata/jobs"))
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){"exits": exits, "await": await, "save": save, "holds": holds},
	})
}

// exits CODE PROGRAM ARG... is exec with a check of the exit code.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	err, code := ts.Exec(args[1], args[2:]...), 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		code, err = exit.ExitCode(), nil
	}
	if ts.Check(err); strconv.Itoa(code) != args[0] {
		ts.Fatalf("the exit code is %d, want %s", code, args[0])
	}
}

// await PATTERN PROGRAM ARG... repeats a command until its output matches.
func await(ts *testscript.TestScript, _ bool, args []string) {
	must.Eventually(script{ts: ts}, "the output matched", func() bool {
		return ts.Exec(args[1], args[2:]...) == nil && regexp.MustCompile(args[0]).MatchString(ts.ReadFile("stdout"))
	})
}

// script lets a wait that gives up fail a script's line.
type script struct {
	testing.TB
	ts *testscript.TestScript
}

func (script) Helper()             {}
func (s script) Fatal(args ...any) { s.ts.Fatalf("%s", fmt.Sprint(args...)) }

// encodeArray makes a file's content from FILE TYPE SHAPE VALUE..., with a shape
// such as 2x3 and a type such as float or record:8.
func encodeArray(ts *testscript.TestScript, args []string) []byte {
	var a graph.Array
	name, itemSize, _ := strings.Cut(args[1], ":")
	a.Type, _ = graph.ParseType(name)
	a.ItemSize, _ = strconv.Atoi(itemSize)
	for size := range strings.SplitSeq(args[2], "x") {
		n, err := strconv.Atoi(size)
		ts.Check(err)
		a.Shape = append(a.Shape, n)
	}
	data := make([]byte, a.Size())
	for i, text := range args[3:] {
		v, err := graph.ParseValue(text)
		ts.Check(err)
		ts.Check(a.Type.Put(data[i*a.Type.Size():], v))
	}
	var file bytes.Buffer
	ts.Check(arrayfile.Output{Format: strings.ToLower(filepath.Ext(args[0])[1:])}.Write(&file, a, bytes.NewReader(data)))
	return file.Bytes()
}

// save FILE TYPE SHAPE VALUE... writes an array file.
func save(ts *testscript.TestScript, _ bool, args []string) {
	path := ts.MkAbs(args[0])
	ts.Check(os.MkdirAll(filepath.Dir(path), 0o700))
	ts.Check(os.WriteFile(path, encodeArray(ts, args), 0o600))
}

// holds FILE TYPE SHAPE VALUE... checks an array file.
func holds(ts *testscript.TestScript, _ bool, args []string) {
	if got, want := ts.ReadFile(args[0]), string(encodeArray(ts, args)); got != want {
		ts.Fatalf("got  %q\nwant %q", got, want)
	}
}

// standingWorker serves the queue that its argument names, until Ctrl-C.
func standingWorker() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	client := must.Get(jobs.Connect(ctx, jobs.Config{}))
	defer client.Close()
	cfg := worker.Config{Queue: os.Args[1:]}
	w := must.Get(worker.Start(ctx, client, cfg))
	fmt.Println(w.ID())
	<-ctx.Done()
	must.Do(w.Drain(ctx))
}

// goProgram ID LENGTH... stores an open run of scale.yaml with a job for each
// length of its input, and with Meta that submit did not write. With HOLD, it
// seals the run only on Ctrl-C.
func goProgram() {
	ctx := context.Background()
	client := must.Get(jobs.Connect(ctx, jobs.Config{}))
	defer client.Close()
	options := jobs.Options{ID: os.Args[1], Meta: []byte(os.Getenv("META"))}
	w := must.Get(client.Open(ctx, jobs.Spec{Graph: must.Get(jobfile.Load("scale.yaml")), Options: options}))
	for i, length := range os.Args[2:] {
		x := graph.ArrayOf([]float32{1, 2, 3}[:must.Get(strconv.Atoi(length))])
		must.Get(w.Add(ctx, jobs.Input("x", x), jobs.Param("a", graph.Int(int64(i+1)))))
	}
	must.Do(w.Flush(ctx))
	if os.Getenv("HOLD") != "" {
		held, stop := signal.NotifyContext(ctx, os.Interrupt)
		defer stop()
		must.Do(os.WriteFile("held", nil, 0o600))
		<-held.Done()
	}
	must.Do(w.Seal(ctx))
}

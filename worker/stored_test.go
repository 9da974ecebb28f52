package worker

import (
	"encoding/json"
	"errors"
	"flag"
	"io"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/jobs"
)

var storeTo = flag.String("store", "", "write a store in the present format to this `file`, for TestAStoreOfFormat1")

// message is one line of a store in testdata.
type message struct {
	Subject string      `json:"subject"`
	Header  nats.Header `json:"header"`
	Data    []byte      `json:"data"`
}

// TestAStoreOfFormat1 fails when a change would misread the stores that users have. Its file is never rewritten.
func TestAStoreOfFormat1(t *testing.T) {
	if *storeTo != "" {
		writeStore(t, *storeTo)
	}
	f := newFleet(t)
	file := must.Get(os.Open("testdata/format1.jsonl"))
	defer file.Close()
	for lines := json.NewDecoder(file); lines.More(); {
		var m message
		must.Succeed(t, lines.Decode(&m))
		must.Get(f.Conn().JS.PublishMsg(t.Context(), &nats.Msg{Subject: m.Subject, Header: m.Header, Data: m.Data}))
	}
	states := map[string]jobs.State{}
	for _, s := range must.Get(f.Runs(t.Context(), jobs.RunFilter{})) {
		states[s.Run] = s.State
	}
	if want := map[string]jobs.State{
		"sweep": jobs.Succeeded, "open": jobs.Succeeded, "failures": jobs.Failed, "cancelled": jobs.Cancelled, "unfinished": jobs.Waiting,
	}; !maps.Equal(states, want) {
		t.Fatalf("the store has %v, want %v", states, want)
	}
	run := func(id string) *jobs.Run { return must.Get(f.Client.Run(t.Context(), id)) }
	f.worker(Config{})
	for _, id := range []string{"sweep", "open", "unfinished"} {
		f.succeeds(run(id))
		for difference, err := range jobs.Compare(t.Context(), run(id), must.Get(run(id).Replay(t.Context(), jobs.ReplayOptions{}))) {
			t.Errorf("the replay of %s: %+v, %v", id, difference, err)
		}
	}
	f.failsOnly(run("failures"), 1, executor.OutOfBounds, "y")
	f.failsOnly(must.Get(run("failures").Replay(t.Context(), jobs.ReplayOptions{Failed: true})), 1, executor.OutOfBounds, "y")
	if failed := f.failures(run("cancelled")); len(failed) != 1 || failed[0].Count != 3 || failed[0].Failure.Code != executor.Cancelled {
		t.Errorf("the cancelled run has %+v", failed)
	}
	f.succeeds(must.Get(run("cancelled").Replay(t.Context(), jobs.ReplayOptions{Failed: true})))
}

func writeStore(t *testing.T, path string) {
	// So small a payload makes a blob of an input of a few hundred bytes.
	f, ctx := newFleet(t, func(o *server.Options) { o.MaxPayload = 8<<10 + 256 }), t.Context()
	g := must.Get(graph.New("squares").Code("kernel void k(global long *y, global const long *x, long a, long bad) { y[a == bad] = a * x[a]; }").
		Param("a", "").Param("bad", "-1").Input("x", "long[n]").Buffer("y", "long[1]").Steps(graph.Kernel("k(y, x, a, bad)", "1")).Output("y").Build())
	spec := func(id string, length int, more ...jobs.Arg) jobs.Spec {
		x := make([]int64, length)
		copy(x, []int64{0, 1, 2})
		return jobs.Spec{
			Graph: g, Options: jobs.Options{ID: id}, Set: append(more, jobs.Input("x", graph.ArrayOf(x))),
			Each: []jobs.Arg{jobs.Range("a", graph.Int(0), graph.Int(2))},
		}
	}
	must.Succeed(t, f.submit(spec("cancelled", 3)).Cancel(ctx))
	w := f.worker(Config{})
	sweep := f.submit(spec("sweep", 40))
	f.succeeds(sweep)
	must.Succeed(t, sweep.Fetched(ctx))
	f.failures(f.submit(spec("failures", 3, jobs.Param("bad", graph.Int(1)))))
	open := must.Get(f.Open(ctx, jobs.Spec{Graph: g, Options: jobs.Options{ID: "open"}}))
	for a := range int64(2) {
		must.Get(open.Add(ctx, jobs.Param("a", graph.Int(a)), jobs.Input("x", graph.ArrayOf([]int64{0, 1}))))
		must.Succeed(t, open.Flush(ctx))
	}
	must.Succeed(t, open.Seal(ctx))
	f.succeeds(open.Run)
	must.Succeed(t, w.Drain(ctx))

	f.submit(spec("unfinished", 3))
	in := f.intake()
	claim, _, err := in.Next(ctx, ctx)
	must.Succeed(t, errors.Join(err, claim.Split(ctx, divide(claim.Jobs, 2), runstore.Hint{})))
	in.Close()

	file := must.Get(os.Create(path))
	for _, stream := range []string{"CLFLEET_RUNS", "CLFLEET_JOBS", "CLFLEET_DATA"} {
		dump(t, must.Get(f.Conn().JS.Stream(ctx, stream)), file)
	}
	must.Succeed(t, file.Close())
}

func dump(t *testing.T, stream jetstream.Stream, w io.Writer) {
	for seq := range stream.CachedInfo().State.LastSeq {
		m, err := stream.GetMsg(t.Context(), seq+1)
		if errors.Is(err, jetstream.ErrMsgNotFound) || err == nil && strings.Contains(m.Subject, ".reserve.") {
			continue
		}
		must.Succeed(t, err)
		maps.DeleteFunc(m.Header, func(name string, _ []string) bool { return strings.HasPrefix(name, "Nats-") })
		must.Succeed(t, json.NewEncoder(w).Encode(message{m.Subject, m.Header, m.Data}))
	}
}

package serve

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// ask sends an order, and returns its last reply and all that was said before.
func ask(t *testing.T, conn net.Conn, o order) (last reply, said string) {
	t.Helper()
	check := func(err error) {
		must.Succeed(t, err)
	}
	if o.ID != connecting {
		head, err := json.Marshal(o)
		check(err)
		check(binary.Write(conn, binary.LittleEndian, [2]uint64{uint64(len(head))}))
		_, err = conn.Write(head)
		check(err)
	}
	for last.ID != o.ID || last.Op != "done" && last.Op != "error" {
		var sizes [2]uint64
		check(binary.Read(conn, binary.LittleEndian, &sizes))
		frame := make([]byte, sizes[0]+sizes[1])
		_, err := io.ReadFull(conn, frame)
		check(err)
		said, last = said+last.Text, reply{}
		check(json.Unmarshal(frame[:sizes[0]], &last))
	}
	return last, said
}

func TestAPanicEndsOnlyItsRequest(t *testing.T) {
	handlers["bug"] = func(r *request) (reply, error) { return reply{Text: r.program.plan.Hash()}, nil }
	defer delete(handlers, "bug")
	ours, theirs := net.Pipe()
	cfg := Config{Broker: jobs.Config(brokertest.Server(t).Config()), ExitCode: func(error) int { return 1 }}
	served := make(chan error)
	go func() { served <- Serve(context.WithoutCancel(t.Context()), theirs, cfg) }()
	ask(t, ours, order{ID: connecting})

	last, said := ask(t, ours, order{Op: "bug", ID: 2})
	if last.Op != "error" || !strings.Contains(last.Text, "a bug in clfleet") || !strings.Contains(said, "serve_test.go") {
		t.Errorf("got %+v after %q, want an error after its stack", last, said)
	}
	if last, _ := ask(t, ours, order{Op: "load", ID: 3, Job: `{inputs: {x: "int[1]"}, outputs: [s = sum(x)]}`}); last.Op != "done" {
		t.Errorf("the next request got %+v", last)
	}
	_ = ours.Close()
	if err := <-served; err != nil {
		t.Error(err)
	}
}

func TestBadOrdersAreRefused(t *testing.T) {
	ours, theirs := net.Pipe()
	defer ours.Close()
	cfg := Config{Broker: jobs.Config(brokertest.Server(t).Config()), ExitCode: func(error) int { return 1 }}
	served := make(chan error)
	go func() { served <- Serve(t.Context(), theirs, cfg) }()
	ask(t, ours, order{ID: connecting})
	if last, _ := ask(t, ours, order{Op: "submit", ID: 2}); !strings.Contains(last.Text, "has been freed") {
		t.Errorf("without a program: %+v", last)
	}
	go func() { _, _ = io.Copy(io.Discard, ours) }()
	must.Get(ours.Write([]byte("GET / HTTP/1.1\r\n")))
	if err := <-served; !errors.Is(err, errFrame) {
		t.Errorf("with no frame: %v", err)
	}
}

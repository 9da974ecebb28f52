package serve

import (
	"fmt"

	"github.com/vmihailenco/msgpack/v5"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/version"
	"github.com/clfleet/clfleet/sweep"
)

// A pickled program is all that another process needs of it, as it was when it was loaded. It refers to no file.
type pickled struct {
	Version string
	Graph   *graph.Graph
	Shared  []sweep.Held
}

func (r *request) pickle() (reply, error) {
	if r.program == nil {
		return reply{}, errFreed
	}
	data, err := msgpack.Marshal(pickled{version.String(), r.program.plan.Graph(), r.program.shared})
	if err != nil {
		return reply{}, err
	}
	r.hold(reply{Op: "whole", Single: true, Arrays: []output{{Name: "pickled", Descr: "'|u1'", Shape: []int{len(data)}}}}, data)
	return reply{}, nil
}

// unpickle reads a program from the request's body.
func (r *request) unpickle(p *program) (err error) {
	var from pickled
	if err := msgpack.Unmarshal(r.body, &from); err != nil {
		return fmt.Errorf("the pickled program is damaged: %w", err)
	}
	if from.Version != version.String() {
		return fmt.Errorf("the program was pickled by clfleet %s, and this process has %s; install one release throughout", from.Version, version.String())
	}
	p.shared = from.Shared
	p.plan, err = graph.Compile(from.Graph)
	return err
}

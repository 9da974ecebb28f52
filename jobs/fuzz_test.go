package jobs

import (
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// FuzzWire takes bytes as far as a worker would: decode, compile, check and load.
func FuzzWire(f *testing.F) {
	spec := sweep(3)
	spec.Graph, spec.Grid = scale(true), []Arg{Input("x", ones(1), ones(2)), Param("b", graph.Int(1), graph.Int(2))}
	l := must.Get(spec.layOut(graph.Compile))
	f.Add(must.Get(records.Encode(l.root)), append(l.values, make([]byte, 24)...))
	f.Add([]byte{0x81, 0xa7, 'c', 'o', 'l', 'u', 'm', 'n', 's', 0xdd, 0xff, 0xff, 0xff, 0xff}, []byte{})
	f.Fuzz(func(t *testing.T, head, body []byte) {
		_, _ = records.Unmarshal[runstore.Outcome](head)
		r, err := records.Unmarshal[runstore.Root](head)
		if err != nil || r.Graph == nil {
			return
		}
		values, err := table.Table{}.With(r.Columns, records.Inline(body), int64(len(body)), 0)
		if err != nil {
			return
		}
		jobs := records.Range{First: 1, Last: 20}
		if plan, err := graph.Compile(r.Graph); err == nil {
			for g, err := range values.Groups(t.Context(), plan, jobs) {
				if err == nil && g.Count < 1 {
					t.Fatalf("a group of %d jobs", g.Count)
				}
			}
		}
		batches, err := values.Load(t.Context(), jobs, heap{})
		loaded := 0
		for _, b := range batches {
			loaded += b.Count
		}
		if err == nil && int64(loaded) != jobs.Count() {
			t.Fatalf("loaded %d of %d jobs", loaded, jobs.Count())
		}
	})
}

package jobs

import (
	"bytes"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/internal/runstore/table"
)

// cutAnywhere is arrays whose parts, of all three kinds, start and end anywhere.
type cutAnywhere struct {
	arrays
	parts []Part
}

func (c cutAnywhere) Parts() []Part { return c.parts }

type dribble []byte

func (d dribble) WriteTo(w io.Writer) (n int64, err error) {
	for piece := range slices.Chunk(d, 3) {
		if _, err := w.Write(piece); err != nil {
			return 0, err
		}
	}
	return int64(len(d)), nil
}

func TestSomeJobsGetWhatTheyWouldAmongAll(t *testing.T) {
	g := must.Get(graph.New("some").Param("a", "0").Input("x", "uchar[n]").Input("z", "uchar[m]").Output("x", "z").Build())
	dir := t.TempDir()
	rapid.Check(t, func(r *rapid.T) {
		input := func(name string) Arg {
			var src cutAnywhere
			var all []byte
			for _, data := range rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), 0, 2), 1, 5).Draw(r, name) {
				src.arrays, all = append(src.arrays, graph.ArrayOf(data)), append(all, data...)
			}
			path := filepath.Join(dir, name)
			must.Do(os.WriteFile(path, all, 0o600))
			src.parts = []Part{{}}
			for at := 0; at < len(all); {
				data := all[at:][:rapid.IntRange(1, len(all)-at).Draw(r, "size")]
				p := rapid.SampledFrom([]Part{{Bytes: data}, {Data: dribble(data)}, {Path: path, Offset: int64(at)}}).Draw(r, "kind")
				p.Size, at = int64(len(data)), at+len(data)
				src.parts = append(src.parts, p)
			}
			return Stream(name, src)
		}
		spec := Spec{Graph: g, Grid: rapid.Permutation([]Arg{input("x"), input("z"), Range("a", graph.Int(1), graph.Int(3))}).Draw(r, "axes")}
		load := func(spec Spec) (jobs [][]byte) {
			l := must.Get(spec.layOut(graph.Compile))
			body := bytes.NewBuffer(l.values)
			for _, src := range l.sources {
				if src != nil {
					must.Get(src.WriteTo(body))
				}
			}
			stored := must.Get(table.Table{Only: spec.Only}.With(l.root.Columns, records.Inline(body.Bytes()), l.size, 0))
			for _, b := range must.Get(stored.Load(t.Context(), records.Range{Last: l.root.Jobs - 1}, plainMemory{})) {
				for i := range b.Count {
					repeat := b.Repeats["a"]
					job := []byte{byte(b.Params["a"][(i+repeat.Skip)/max(repeat.Each, 1)%len(b.Params["a"])].Bits)}
					for _, a := range []graph.Array{b.Inputs["x"], b.Inputs["z"]} {
						size := int(a.Size())
						job = append(append(job, byte(size)), a.Data[i*size%max(len(a.Data), 1):][:size]...)
					}
					jobs = append(jobs, job)
				}
			}
			return jobs
		}
		var want [][]byte
		only := &Subset{}
		for job, given := range load(spec) {
			if job == 0 && rapid.Bool().Draw(r, "first") || rapid.IntRange(0, 2).Draw(r, "runs") == 0 {
				only.Add(int64(job), 1)
				want = append(want, given)
			}
		}
		if spec.Only = only; want == nil {
			if _, err := spec.Check(); err == nil {
				r.Fatal("a run of no jobs is taken")
			}
		} else if got := load(spec); !slices.EqualFunc(got, want, bytes.Equal) {
			r.Fatalf("got %v\nwant %v", got, want)
		}
	})
}

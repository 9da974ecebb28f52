package worker

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/sweep"
)

var identity = must.Get(graph.New("identity").Input("y", "long[n]").Output("y").Build())

// zarrOf writes a Zarr array of two axes, whose elements are what value gives, and returns its path.
func zarrOf(t *testing.T, shape, chunk [2]int, value func(row, column int) int) string {
	dir := filepath.Join(t.TempDir(), "a.zarr")
	must.Succeed(t, os.Mkdir(dir, 0o700))
	must.Succeed(t, os.WriteFile(filepath.Join(dir, ".zarray"), fmt.Appendf(nil, `{"zarr_format": 2, "shape": [%d, %d], "chunks": [%d, %d],
		"dtype": "<i4", "order": "C", "fill_value": 0, "filters": null, "compressor": {"id": "zlib"}}`, shape[0], shape[1], chunk[0], chunk[1]), 0o600))
	for top := 0; top < shape[0]; top += chunk[0] {
		for left := 0; left < shape[1]; left += chunk[1] {
			values := make([]int32, chunk[0]*chunk[1])
			for i := range values {
				values[i] = int32(value(top+i/chunk[1], left+i%chunk[1]))
			}
			var file bytes.Buffer
			z := zlib.NewWriter(&file)
			must.Succeed(t, binary.Write(z, binary.LittleEndian, values))
			must.Succeed(t, z.Close())
			must.Succeed(t, os.WriteFile(filepath.Join(dir, fmt.Sprint(top/chunk[0], ".", left/chunk[1])), file.Bytes(), 0o600))
		}
	}
	return dir
}

func sweepOf(text string, placement jobs.Placement) jobs.Spec {
	spec := must.Get(sweep.Parse(must.Get(graph.Compile(identity)), []sweep.Assignment{{Mode: sweep.Each, Text: "y=" + text}})).Spec
	spec.Placement = placement
	return spec
}

func rowSquared(row, _ int) int { return row * row }

func TestABadChunkFailsItsOwnJobs(t *testing.T) {
	f := newFleet(t)
	dir := zarrOf(t, [2]int{200, 6}, [2]int{8, 4}, rowSquared)
	must.Succeed(t, os.WriteFile(filepath.Join(dir, "5.1"), []byte("damaged"), 0o600))
	copied, inPlace := f.submit(sweepOf(dir, jobs.Copy)), f.submit(sweepOf(dir, jobs.InPlace))
	must.Succeed(t, os.Remove(filepath.Join(dir, "9.0")))
	f.worker(Config{Share: []string{dir}})

	damaged := "40 to 47: invalid: " + dir + ": the chunk at [40, 4] is damaged"
	for run, want := range map[*jobs.Run][]string{copied: {damaged}, inPlace: {damaged, "72 to 79: " + string(executor.InputChanged) + ": " + dir + "/9.0"}} {
		byMessage := map[string][]int64{}
		for _, o := range f.failures(run) {
			message := fmt.Sprintf("%s: %s", o.Failure.Code, o.Failure.Message)
			for job := range o.Count {
				byMessage[message] = append(byMessage[message], o.First+job)
			}
		}
		var got []string
		for message, failed := range byMessage {
			got = append(got, fmt.Sprintf("%d to %d: %s", slices.Min(failed), slices.Max(failed), message))
		}
		if slices.Sort(got); !slices.EqualFunc(got, want, strings.HasPrefix) {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestAnUpdateCopiesOnlyItsOwnChunks(t *testing.T) {
	f := newFleet(t)
	dir := zarrOf(t, [2]int{200, 6}, [2]int{8, 4}, rowSquared)
	spec := sweepOf(dir, jobs.Copy)
	spec.Only = &jobs.Subset{}
	spec.Only.Add(7, 2)
	spec.Only.Add(199, 1)
	must.Succeed(t, os.Remove(filepath.Join(dir, "9.0")))
	run := f.submit(spec)
	must.Succeed(t, os.RemoveAll(dir))
	f.worker(Config{})
	f.succeeds(run)
}

// countingMemory counts the bytes of the bands that are decoded.
type countingMemory struct {
	*batchMemory
	decoded *int
}

func (m countingMemory) Band(input, key string, size int64, fill func([]byte) error) ([]byte, error) {
	return m.batchMemory.Band(input, key, size, func(dst []byte) error {
		*m.decoded += len(dst)
		return fill(dst)
	})
}

func TestSinogramsAreDecodedInBands(t *testing.T) {
	const projections, sinograms = 30, 100
	const each = projections * 8
	f := newFleet(t)
	dir := zarrOf(t, [2]int{projections, sinograms}, [2]int{1, sinograms}, func(row, column int) int { return 1000*row + column })
	run := f.submit(sweepOf(dir+"[:, *]", jobs.Copy))
	columns := must.Get(must.Get(runstore.Open(t.Context(), f.Conn())).Run(t.Context(), run.ID())).Table

	inputs, decoded := &sharedInputs{limit: 2 * 40 * each}, 0
	defer inputs.trim(0)
	for first := int64(0); first < sinograms; first += 4 {
		memory := &batchMemory{inputs: inputs, device: 1 << 30}
		batches := must.Get(columns.Load(t.Context(), records.Range{First: first, Last: first + 3}, countingMemory{memory, &decoded}))
		for i := range int64(4 * projections) {
			if got := int64(binary.LittleEndian.Uint64(batches[0].Inputs["y"].Data[8*i:])); got != 1000*(i%projections)+first+i/projections {
				t.Fatalf("element %d from job %d on is %d", i, first, got)
			}
		}
		memory.release()
	}
	if decoded != sinograms*each {
		t.Errorf("the bands had %d bytes, and the array has %d", decoded, sinograms*each)
	}
}

func TestBandsOfSeveralInputsAndWithMisfitsAreDecodedOnce(t *testing.T) {
	const projections, sinograms, misfit = 30, 100, 57
	f := newFleet(t)
	three := must.Get(graph.New("three").Input("x", "uchar[n]").Input("y", "uchar[n]").Input("z", "uchar[n]").Output("x").Build())
	dir := zarrOf(t, [2]int{projections, sinograms}, [2]int{1, sinograms}, func(row, column int) int {
		if row == 20 && column == misfit {
			return 999
		}
		return row + column
	})
	var each []sweep.Assignment
	for _, name := range []string{"x", "y", "z"} {
		each = append(each, sweep.Assignment{Mode: sweep.Each, Text: name + "=" + dir + "[:, *]"})
	}
	run := f.submit(must.Get(sweep.Parse(must.Get(graph.Compile(three)), each)).Spec)
	columns := must.Get(must.Get(runstore.Open(t.Context(), f.Conn())).Run(t.Context(), run.ID())).Table

	inputs, decoded := &sharedInputs{limit: 2 * 3 * 20 * projections}, 0
	defer inputs.trim(0)
	for job := range int64(sinograms) {
		memory := &batchMemory{inputs: inputs, device: 1 << 30}
		batches, err := columns.Load(t.Context(), records.Range{First: job, Last: job}, countingMemory{memory, &decoded})
		if (job == misfit) != strings.Contains(fmt.Sprint(err), "999 at index [20, 57]") || job != misfit && err != nil {
			t.Fatalf("job %d gives %v", job, err)
		}
		for row := int64(0); err == nil && row < projections; row++ {
			if got := batches[0].Inputs["z"].Data[row]; int64(got) != row+job {
				t.Fatalf("element %d of job %d is %d", row, job, got)
			}
		}
		var held int64
		for _, e := range inputs.entries {
			held += e.size
		}
		if held > inputs.limit || job != misfit && len(memory.shared) < 3 {
			t.Fatalf("job %d takes %d bands, and all have %d bytes of %d", job, len(memory.shared), held, inputs.limit)
		}
		memory.release()
	}
	if want := 3 * (sinograms + 20) * projections; decoded != want { // the misfit's band is tried whole first
		t.Errorf("the bands had %d bytes, want %d", decoded, want)
	}
}

func TestCutsKeepBandsWhole(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		step, size := rapid.Int64Range(1, 9).Draw(t, "step"), rapid.Int64Range(1, 30).Draw(t, "size")
		band := records.Range{First: 20, Last: 19 + step}
		s := records.Range{First: rapid.Int64Range(band.First, band.Last).Draw(t, "first")}
		s.Last = s.First + max(size, step) + rapid.Int64Range(0, 500).Draw(t, "more")
		pieces := cutAlong(band, s, size, rapid.Int64Range(1, 8).Draw(t, "fan"))
		if !runstore.Partitions(s, pieces) || slices.ContainsFunc(pieces, func(p records.Range) bool { return p.First != s.First && (p.First-band.First)%step != 0 }) {
			t.Fatalf("%v is cut into %v", s, pieces)
		}
	})
}

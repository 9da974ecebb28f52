package worker

import (
	"bytes"
	"context"
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/pierrec/lz4/v4"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/chunks"
	"github.com/clfleet/clfleet/internal/chunks/codec"
	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/threshold"
	"github.com/clfleet/clfleet/jobs"
)

// posing is a device that says it is a GPU, and counts the jobs whose packed inputs it has decoded.
type posing struct {
	Executor
	unpacked *atomic.Int64
}

func (p posing) Info() opencl.Info {
	info := p.Executor.Info()
	info.Type = opencl.TypeGPU
	return info
}

func (p posing) Run(ctx context.Context, req executor.Request) (*executor.Result, error) {
	result, err := p.Executor.Run(ctx, req)
	if err == nil && slices.ContainsFunc(req.Batches, graph.Batch.HasPacked) && result.Parts[0].Failure == nil {
		p.unpacked.Add(int64(result.Parts[0].Count))
	}
	return result, err
}

// A scan is a detector's frames of bytes, each a chunk of a file.
type scan struct {
	jobs.Source // is not read, since the run has a map
	stack       *chunks.Stack
}

func (s scan) Len() int64 { return s.stack.Items() }

func (s scan) Describe(int64) (graph.Array, string) {
	return graph.Array{Type: graph.UChar, Shape: s.stack.Array.Shape[1:]}, "scan"
}

func (s scan) Stacks() ([]*chunks.Stack, error) { return []*chunks.Stack{s.stack}, nil }

func newScan(t *testing.T, stored [][]byte, size int) scan {
	path := filepath.Join(t.TempDir(), "scan")
	must.Succeed(t, os.WriteFile(path, slices.Concat(stored...), 0o600))
	file := &chunks.File{Path: path, Version: disk.VersionOf(must.Get(os.Stat(path)))}
	grid := &chunks.Grid{Name: "scan", Shape: []int{len(stored), size}, Chunk: []int{1, size}, Type: chunks.TypeOf(graph.UChar), Codecs: []codec.Codec{codec.BitshuffleLZ4(1)}}
	grid.Locate = func(index []int) (chunks.Location, error) {
		return chunks.Location{File: file, Offset: int64(len(slices.Concat(stored[:index[0]]...))), Size: int64(len(stored[index[0]]))}, nil
	}
	return scan{stack: &chunks.Stack{Array: must.Get(chunks.Whole(grid).Located()), Leading: 1, Input: "x", Type: graph.UChar, ElementSize: 1}}
}

// chunkOfFrame returns a bitshuffle-LZ4 chunk that differs from job to job.
func chunkOfFrame(job, size, blockBytes int) []byte {
	chunk := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint64(nil, uint64(size)), uint32(blockBytes))
	rows := bytes.Repeat([]byte{byte(job), 1, 2}, size)[:size]
	for block := range slices.Chunk(rows[:size&^7], blockBytes) {
		room := make([]byte, lz4.CompressBlockBound(len(block)))
		n := must.Get(lz4.CompressBlock(block, room, nil))
		chunk = append(binary.BigEndian.AppendUint32(chunk, uint32(n)), room[:n]...)
	}
	return append(chunk, rows[size&^7:]...)
}

func TestAGPUDecodesChunksAndTheHostHasTheLastWord(t *testing.T) {
	const count, large, victim = 12, threshold.OwnCommandBytes + 3, 7
	for name, c := range map[string]struct {
		size, blockBytes int
		damaged          bool
		least, most      int64 // jobs that the device decodes
	}{
		"sound":              {size: threshold.OwnCommandBytes, blockBytes: 8192, least: count, most: count},
		"with a tail":        {size: large, blockBytes: 8192, least: count, most: count},
		"small":              {size: threshold.OwnCommandBytes - 1, blockBytes: 8192},
		"in too tiny blocks": {size: large, blockBytes: 128},
		"damaged":            {size: large, blockBytes: 8192, damaged: true, least: 1, most: 2 * count},
	} {
		t.Run(name, func(t *testing.T) {
			stored := make([][]byte, count)
			for job := range stored {
				stored[job] = chunkOfFrame(job, c.size, c.blockBytes)
			}
			if c.damaged {
				stored[victim][16] = 0 // a match before any byte
			}
			f := newFleet(t)
			var unpacked atomic.Int64
			f.worker(wrapped(func(e Executor) Executor { return posing{e, &unpacked} }))
			same := must.Get(graph.New("same").Input("x", "uchar[n]").Output("x").Build())
			spec := jobs.Spec{Graph: same, Each: []jobs.Arg{jobs.Stream("x", newScan(t, stored, c.size))}, Options: jobs.Options{Placement: jobs.Copy}}
			for result, err := range f.submit(spec).Results(t.Context()) {
				must.Succeed(t, err)
				want := make([]byte, c.size)
				_, fault := codec.Decode(want, stored[result.Job], []codec.Codec{codec.BitshuffleLZ4(1)})
				switch got := result.Failure; {
				case (fault != nil) != (c.damaged && result.Job == victim), (fault != nil) != (got != nil):
					t.Errorf("job %d: got %v, and the host says %v", result.Job, got, fault)
				case got != nil && !strings.Contains(got.Message, "scan: the chunk at [7, 0] is damaged: "+fault.Error()):
					t.Errorf("the failure is %v", got)
				case got == nil && !bytes.Equal(result.Output("x").Data, want):
					t.Errorf("job %d is wrong", result.Job)
				}
			}
			if n := unpacked.Load(); n < c.least || n > c.most {
				t.Errorf("the device decoded %d jobs' inputs, want %d to %d", n, c.least, c.most)
			}
		})
	}
}

package executor

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

// fileOf returns a new file with some bytes between others.
func fileOf(t *testing.T, before int, data []byte, after int) *os.File {
	t.Helper()
	path := filepath.Join(t.TempDir(), "data")
	must.Succeed(t, os.WriteFile(path, slices.Concat(make([]byte, before), data, make([]byte, after)), 0o600))
	return reopen(t, path)
}

func reopen(t *testing.T, path string) *os.File {
	t.Helper()
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	must.Succeed(t, err)
	return file
}

func TestInputsMayLieInFiles(t *testing.T) {
	const n = 5000
	data := graph.ArrayOf(series[float32](n)).Data
	file := fileOf(t, Margin, data, Margin)
	mapped, err := Map(file)
	must.Succeed(t, err)
	mapped.Release()
	again, err := Map(reopen(t, file.Name()))
	if err != nil || &again.Bytes()[0] != &mapped.Bytes()[0] {
		t.Fatalf("the same file is mapped anew, or gives %v", err)
	}
	defer again.Release()

	in := inputs{"x": {Type: graph.Float32, Shape: []int{n}, Data: again.Bytes()}, "y": {Type: graph.Float32, Shape: []int{n}, Data: again.Bytes()}}
	want := series[float32](n)
	for i := range want {
		want[i] *= 3
	}
	p := start(t, testDevice, Config{})
	wantOutput(t, mustRun(t, p, request(saxpyPlan(t), 1, nil, in)), 0, want...)
	if _, err := Map(fileOf(t, Margin, nil, Margin)); err == nil {
		t.Error("a file of only margins is mapped")
	}
	if _, err := Alloc(-1); err == nil {
		t.Error("less than no memory is allocated")
	}
}

func TestOutputsMayGoToAFile(t *testing.T) {
	p, req := start(t, testDevice, Config{}), request(squarePlan(t), 2, params{"v": ints(3, 4)}, nil)
	if plain := mustRun(t, p, req); plain.Parts[0].Failure == nil {
		if _, there := plain.OffsetInFile(plain.Parts[0].Outputs[0].Data); there {
			t.Error("outputs are in a file that nobody gave")
		}
	}
	var path string
	var lacking int64
	req.Outputs = func(size int64) *os.File {
		file := fileOf(t, Margin, make([]byte, size-lacking), Margin)
		path = file.Name()
		return file
	}
	result := mustRun(t, p, req)
	at, there := result.OffsetInFile(result.Parts[0].Outputs[0].Data)
	if stored, _ := os.ReadFile(path); !there || !bytes.HasPrefix(stored[at:], graph.ArrayOf([]int64{9, 16}).Data) {
		t.Errorf("the outputs are not at %d of the file", at)
	}
	lacking = 1
	if _, err := p.Run(t.Context(), req); err == nil || !strings.Contains(err.Error(), "too small") {
		t.Errorf("a short file gives %v", err)
	}
}

func TestAChildsErrorKeepsItsText(t *testing.T) {
	if _, err := start(t, testDevice, Config{}).Reset(t.Context(), "nonesuch"); err == nil || !strings.Contains(err.Error(), "nonesuch") {
		t.Errorf("got %v", err)
	}
}

package arrays

import (
	"reflect"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func TestArraysReadBackAndSurviveABadWrite(t *testing.T) {
	t.Chdir(t.TempDir())
	for _, name := range []string{"a.npy", "a.TIFF", "a.png"} {
		must.Succeed(t, Write(name, graph.ArrayOf([]uint16{1, 2, 3, 60000}, 2, 2)))
	}
	for name, c := range map[string]struct {
		array graph.Array
		want  string
	}{
		"a.png":  {graph.ArrayOf([]int16{-1}, 1, 1), "not short"},
		"a.TIFF": {graph.ArrayOf([]uint8{}), "a TIFF cannot hold"},
		"a.npy":  {graph.Array{Type: graph.Float32, Shape: []int{1}}, "needs 4"},
		"a.jpg":  {graph.ArrayOf([]uint8{1}), "only .npy"},
	} {
		if err := Write(name, c.array); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", name, err, c.want)
		}
	}
	for _, name := range []string{"a.npy", "a.TIFF", "a.png"} {
		if got, err := Read(name, graph.Float32, 2); err != nil || !reflect.DeepEqual(got, graph.ArrayOf([]float32{1, 2, 3, 60000}, 2, 2)) {
			t.Errorf("%s: got %v, %v", name, got, err)
		}
		if _, err := Read(name, graph.Float32, 1); err == nil {
			t.Errorf("%s is read with one axis", name)
		}
	}
}

//go:build linux

package examples_test

import (
	"bytes"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/must"
)

func TestFromPyOpenCL(t *testing.T) {
	const page = "../docs/from-pyopencl.md"
	sh := newShell(t)
	sh.write("kmeans.cl", snippets(page, "c")[0])
	sh.write("kmeans.yaml", snippets(page, "yaml")[0])
	must.Do(os.Mkdir(sh.path("data"), 0o700))

	// Four overlapping clumps, in NumPy's default type.
	sets := map[string][]float64{}
	for name, n := range map[string]int{"a": 100, "b": 257} {
		var points []float64
		for i := range n {
			turn, radius := 2.4*float64(i), 1.2*math.Sqrt(float64(i)/float64(n))
			points = append(points, 2*float64(i%7%2)+radius*math.Cos(turn), 2*float64(i%5%2)+radius*math.Sin(turn))
		}
		a := graph.ArrayOf(points, n, 2)
		var file bytes.Buffer
		must.Do(arrayfile.Output{Format: "npy"}.Write(&file, a, bytes.NewReader(a.Data)))
		sh.write("data/"+name+".npy", file.String())
		sets[name] = points
	}
	sh.run(strings.Join(snippets(page, "sh"), ""))

	check := func(pattern string, points []float64, k int) {
		centres, labels := kmeans(points, k)
		sh.compare(fmt.Sprintf(pattern, "centres"), 2, centres, 1e-5, 0)
		sh.compare(fmt.Sprintf(pattern, "labels"), 1, labels, 0, 0)
	}
	check("one/%s.npy", sets["a"], 4)
	check("all/%s/a.npy", sets["a"], 4)
	check("all/%s/b.npy", sets["b"], 4)
	check("sizes/%s/a-0.npy", sets["a"], 2)
	check("sizes/%s/b-7.npy", sets["b"], 5)
}

func kmeans(points []float64, k int) (centres, labels []float64) {
	centres, labels = append(centres, points[:2*k]...), make([]float64, len(points)/2)
	for moved := true; moved; {
		moved = false
		sums, counts := make([]float64, 2*k), make([]float64, k)
		for i := range labels {
			x, y, best := points[2*i], points[2*i+1], 0
			for c := range k {
				if math.Hypot(x-centres[2*c], y-centres[2*c+1]) < math.Hypot(x-centres[2*best], y-centres[2*best+1]) {
					best = c
				}
			}
			moved = moved || labels[i] != float64(best)
			labels[i], sums[2*best], sums[2*best+1] = float64(best), sums[2*best]+x, sums[2*best+1]+y
			counts[best]++
		}
		for i, sum := range sums {
			centres[i] = sum / counts[i/2]
		}
	}
	return centres, labels
}

// The page's Go blocks are one program, and its text blocks are what that prints.
func TestGoGuide(t *testing.T) {
	const page = "../docs/go.md"
	sh := newShell(t)
	sh.write("main.go", strings.Join(snippets(page, "go"), "\n"))
	if out, err := exec.CommandContext(t.Context(), "go", "build", "-o", sh.path("guide"), sh.path("main.go")).CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	if got, want := sh.run("./guide"), strings.Join(snippets(page, "text"), ""); got != want {
		t.Errorf("the program prints\n%sand the page says\n%s", got, want)
	}
}

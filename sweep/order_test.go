package sweep

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/internal/must"
)

func TestNaturalOrder(t *testing.T) {
	want := strings.Fields("1 01a 1a 2 10 a a-1 a.1 a01 a1 a1b2 a1b10 a9 a10 a99999999999999999999 a100000000000000000000 ab b")
	for i, a := range want {
		for j, b := range want {
			if got := compareNaturally(a, b); got != cmp.Compare(i, j) {
				t.Errorf("%s against %s: got %d", a, b, got)
			}
		}
	}
	rapid.Check(t, func(t *rapid.T) {
		names := rapid.SliceOfN(rapid.StringOfN(rapid.RuneFrom([]rune("019a.")), 1, 4, -1), 3, 8).Draw(t, "names")
		slices.SortFunc(names, compareNaturally)
		for i := range names {
			for _, later := range names[i:] {
				if compareNaturally(names[i], later) > 0 {
					t.Fatalf("%q is no order", names)
				}
			}
		}
	})
}

func TestAPatternIsPairedInNaturalOrderFromAnyFolder(t *testing.T) {
	t.Chdir(t.TempDir())
	for i := 1; i <= 12; i++ {
		save(fmt.Sprintf("lab [1]/p%d.npy", i), []float64{1})
	}
	base := filepath.Join(must.Get(os.Getwd()), "lab [1]")
	t.Chdir(t.TempDir())
	s := must.Get(ParseIn(base, planOf("x: double[n]"), command("--each x=p*.npy --each a=1..12")))
	space := must.Get(s.Spec.Space())
	for job := range space.Jobs {
		if got, want := must.Get(space.Job(t.Context(), job)).String(), fmt.Sprintf("x=p%d.npy, a=%[1]d", job+1); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	if len(s.Notes) != 1 || !strings.Contains(s.Notes[0], "p9.npy comes before p10.npy") {
		t.Errorf("got the notes %q", s.Notes)
	}
}

package reduce

import (
	"bytes"
	"math"
	"math/rand/v2"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

func TestStoredBytesIsNearWhatIsStored(t *testing.T) {
	const elements = 2000
	random := rand.New(rand.NewPCG(1, 2))
	for name, array := range map[string]func() graph.Array{
		"float":  func() graph.Array { return filled(elements, func() float32 { return float32(random.NormFloat64()) }) },
		"double": func() graph.Array { return filled(elements, random.NormFloat64) },
		"ushort": func() graph.Array { return filled(elements, func() uint16 { return uint16(random.Uint32()) }) },
	} {
		for _, op := range []string{"sum", "var", "max", "argmin"} {
			g, err := graph.New("r").Input("x", name+"[n]").Output("y = " + op + "(x)").Build()
			must.Succeed(t, err)
			plan, _ := graph.Compile(g)
			p, _ := New(plan, nil)
			for job := range int64(16) {
				add(p, job, 1, array())
			}
			if guess, stored := StoredBytes(plan, nil, &graph.Group{Arrays: []graph.Array{array()}}, 16), int64(len(stored(t, p))); 2*guess < stored || guess > 2*stored {
				t.Errorf("%s of %s: %d bytes were expected, and %d are stored", op, name, guess, stored)
			}
		}
	}
}

func filled[T graph.Element](n int, value func() T) graph.Array {
	values := make([]T, n)
	for i := range values {
		values[i] = value()
	}
	return graph.ArrayOf(values)
}

func TestRowsOfIsNearTheRowsThatJobsReach(t *testing.T) {
	const all = 24
	for _, axis := range []Axis{{}, overAxis(4, 1, 6), overAxis(4, 6, 6), overAxis(4, 2, 6)} {
		rows := map[int64]bool{}
		for job := range int64(all) {
			rows[axis.Row(job)] = true
			if guess, reached := axis.RowsOf(job+1), int64(len(rows)); 2*guess < reached || guess > 2*reached {
				t.Errorf("%+v: %d jobs reach %d rows, not about %d", axis, job+1, reached, guess)
			}
		}
	}
}

func TestAnElementTakesOnlyTheDigitsNearItsOwnScale(t *testing.T) {
	const elements = 2000
	g, err := graph.New("r").Input("x", "double[n]").Output("m = mean(x)", "s = std(x)").Build()
	must.Succeed(t, err)
	plan, _ := graph.Compile(g)
	random := rand.New(rand.NewPCG(1, 2))
	x := filled(elements, func() float64 { return math.Ldexp(random.NormFloat64(), -random.IntN(1000)) })
	p, _ := New(plan, nil)
	add(p, 0, 1, x)
	add(p, 1, 1, x)
	if size := len(stored(t, p)); size > 64*elements {
		t.Errorf("an element takes %d bytes", size/elements)
	}
	if mean, err := p.Result(0); err != nil || !bytes.Equal(mean.Data, x.Data) {
		t.Errorf("the mean of an array and itself is another: %v", err)
	}
}

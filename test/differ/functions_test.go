package differ

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

// Generated cases have few and modest arguments, and most of their results end up in a float.
func TestFunctionsAreRoundedOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	draw := func(least, most int) float64 {
		return math.Ldexp(2*random.Float64()-1, least+random.IntN(most-least))
	}
	for range 300 {
		x, y, far := math.Abs(draw(-8, 9)), draw(-8, 6), draw(-1000, 1000)
		angle := []float64{y, draw(-600, 49), math.Round(draw(0, 48)) * (math.Pi / 2)}[random.IntN(3)]
		for _, e := range []*expr{
			applied("sin", angle), applied("cos", angle), applied("tan", angle), applied("atan2", y, x-1), applied("atan2", far, y),
			applied("exp", x), applied("exp", y), applied("log", 1+x), applied("log", math.Abs(far)), applied("log2", x), applied("pow", x, y),
		} {
			want := (&scope{}).eval(e)
			g := graph.New("functions").Require(e.String()+" == "+want.String()).Buffer("x", "int[1]").Steps(graph.Fill("x = 1")).Output("x")
			for group := range must.Get(graph.Compile(must.Get(g.Build()))).Groups(graph.Batch{Count: 1}) {
				if group.Err != nil {
					t.Fatal(group.Err)
				}
			}
		}
	}
}

func applied(function string, args ...float64) *expr {
	return op(function, mapped(args, func(x float64) *expr { return literal(float(x)) })...)
}

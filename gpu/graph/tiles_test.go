package graph

import (
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func tiledGraph() *Builder {
	return New("tiled").Param("r", "2").Input("x", "float[h, w, 3]").Buffer("n", "int[1]").Buffer("rows", "int[h]").
		Tiles("w", "r").Tiles("h", "0").Steps(Fill("n = 1"))
}

func TestWhatCannotBeTiledIsRefused(t *testing.T) {
	for want, b := range map[string]*Builder{
		`"r" cannot be cut`:                       tiledGraph().Tiles("r", "1").Output("x"),
		"h is under tiles twice":                  tiledGraph().Tiles("h", "1").Output("x"),
		"k needs a halo":                          tiledGraph().Input("y", "int[k]").Tiles("k", "").Output("x"),
		"a halo cannot depend":                    tiledGraph().Param("wide", "w / 8").Input("y", "int[k]").Tiles("k", "wide").Output("x"),
		"y cannot be cut into tiles along h + 1":  tiledGraph().Input("y", "int[h + 1]").Output("x"),
		"y cannot be cut into tiles along w":      tiledGraph().Input("y", "int[w, w]").Output("x"),
		"n is a value of each tile":               tiledGraph().Output("n"),
		"rows is a value of each tile":            tiledGraph().Output("rows"),
		"some is a value of each tile":            tiledGraph().Output("some = x[0:1]"),
		"x has the size of its tile":              tiledGraph().Output("total = sum(x)"),
		"rows has the size of its tile":           tiledGraph().Output("t.csv = rows"),
		"x is put together from tiles, and a tab": tiledGraph().Output("x", "t.csv = x"),
		"origin(r) needs its dimension":           tiledGraph().Steps(Fill("n = origin(r)")).Output("x"),
		"expected a dimension that is cut":        tiledGraph().Steps(Fill("n = before(1)")).Output("x"),
	} {
		if _, err := b.Build(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestATileKnowsWhereItLies(t *testing.T) {
	g, err := tiledGraph().Buffer("place", "int[origin(w), whole(w), before(w), after(w)]").Output("x").Build()
	must.Succeed(t, err)
	plan, _ := Compile(g)
	if _, err := plan.Lookup("origin(w)"); err == nil {
		t.Error("a job can give origin(w)")
	}
	b := Batch{Count: 1, Params: map[string][]Value{}, Inputs: map[string]Array{"x": {Type: Float32, Shape: []int{5, 9, 3}}}}
	check := func(place, start, shape []int) {
		t.Helper()
		group := slices.Collect(plan.Groups(b))[0]
		if group.Err != nil {
			t.Fatal(group.Err)
		}
		gotStart, gotShape := plan.Inner(&group, 0)
		if got := group.Arrays[3].Shape; !slices.Equal(got, place) || !slices.Equal(gotStart, start) || !slices.Equal(gotShape, shape) {
			t.Errorf("it lies at %v, and keeps %v from %v on", got, gotShape, gotStart)
		}
	}
	check([]int{0, 9, 0, 0}, []int{0, 0, 0}, []int{5, 9, 3})
	b.SetTile("w", 9, 30, 40, 2, 1)
	check([]int{30, 40, 2, 1}, []int{0, 2, 0}, []int{5, 6, 3})
	b.SetTile("w", 9, 30, 40, 5, 5)
	if group := slices.Collect(plan.Groups(b))[0]; group.Err == nil {
		t.Error("a halo may be larger than its tile")
	}
}

package graph

import (
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func TestNeeds(t *testing.T) {
	build := func(needs ...string) (*Graph, error) {
		return New("needy").Code("kernel void k() {}").Needs(needs...).Buffer("x", "int[1]").Steps(Kernel("k()", "1")).Output("x").Build()
	}
	g, err := build("gpu", "accelerator", "cl_khr_fp64")
	must.Succeed(t, err)
	plan, err := Compile(g)
	must.Succeed(t, err)
	if unmet := plan.Unmet("gpu", []string{"cl_khr_fp64"}); unmet != nil {
		t.Errorf("a fit device lacks %v", unmet)
	}
	if unmet := plan.Unmet("cpu", nil); !slices.Equal(unmet, g.Needs) {
		t.Errorf("an unfit device lacks only %v", unmet)
	}
	if plain, _ := build(); plain.Hash() == g.Hash() {
		t.Error("needs are not part of the hash")
	}
	if _, err := build("gup"); err == nil || !strings.Contains(err.Error(), "gpu") {
		t.Errorf("a misspelt need gave %v", err)
	}
}

package jobs

import (
	"errors"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore"
)

// A submit of format 3 stored a root before its inputs. Package results opens those that it finished.
func TestAFedRunThatLacksInputsIsOnlyAnUpload(t *testing.T) {
	t.Parallel()
	c, spec := newClient(t), sweep(3)
	spec.ID = "fed"
	l := must.Get(spec.layOut(graph.Compile))
	l.root.Fed = true
	lease := must.Get(c.upload(t.Context(), l, Options{}))
	lease.Drop()

	if _, err := c.Submit(t.Context(), spec); !errors.Is(err, ErrConflict) || !errors.Is(err, runstore.ErrUnfed) {
		t.Errorf("the same id gave %v", err)
	}
	if _, err := must.Get(c.Run(t.Context(), "fed")).Replay(t.Context(), ReplayOptions{}); !errors.Is(err, runstore.ErrUnfed) {
		t.Errorf("a replay gave %v", err)
	}
	if state := must.Get(lease.Run.State(t.Context())); state.Phase != runstore.Uploading {
		t.Errorf("its phase is %d", state.Phase)
	}
	tidy(t, c, func(ages *runstore.Ages) { ages.Upload = 0 })
	if _, err := c.Run(t.Context(), "fed"); !errors.Is(err, ErrNotFound) {
		t.Errorf("the fleet left it: %v", err)
	}
}

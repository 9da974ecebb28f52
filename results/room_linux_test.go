package results

import (
	"errors"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/jobs"
)

func TestAStackThatFitsOnlyOnceIsRefusedAtTheStart(t *testing.T) {
	client, dir := newFleet(t), t.TempDir()
	put(filepath.Join(dir, "job.yaml"), `{params: {a: 1}, buffers: {y: "char[1 << 20]"}, steps: [fill: y = 1], outputs: [y]}`)
	folder := Folder{Dir: filepath.Join(dir, "out")}
	spec := specIn(dir, fmt.Sprintf("--each a=1..%d", disk.Of(dir).Room()>>20*3/4))
	if err := folder.CheckRoom(client, spec); err != nil {
		t.Errorf("with the store on another disk: %v", err)
	}
	spec.Placement = jobs.InPlace
	_, err := folder.Run(t.Context(), client, spec, Wait{Started: func(run *jobs.Run) { _ = run.Delete(t.Context()) }})
	if _, refused := errors.AsType[*RefusedError](err); !refused {
		t.Errorf("got %v", err)
	}
}

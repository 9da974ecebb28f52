package results

import (
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore/records"
	"github.com/clfleet/clfleet/jobs"
)

const fillingJob = `{params: {a: 1}, buffers: {y: "int[1]"}, steps: [fill: y = a], outputs: [%s]}`

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestWhatIsInTheWayIsNamed(t *testing.T) {
	space := spaceOf(rowsOf(tens("a", 7)), "y", "z.bin")
	for want, names := range map[string][]string{
		"y.npy is a folder":     {"y.npy/notes"},
		"z is a file or a link": {"z"},
		"z/4.bin, and 2 more":   {"z/0.bin", "z/1.bin", "z/2.bin", "z/3.bin", "z/4.bin", "z/5.bin", "z/6.bin"},
	} {
		to := newTarget(t)
		for _, name := range names {
			put(filepath.Join(to.Dir, name), "mine")
		}
		before := contents(to.Dir)
		_, err := to.write(space)
		wantError(t, err, want)
		wantFiles(t, to.Dir, before)
	}
}

func TestADamagedManifestKeepsNothingAndANewerOneIsRefused(t *testing.T) {
	l := newLab(t, fmt.Sprintf(fillingJob, "y"))
	path := filepath.Join(l.out, newLayout(must.Get(l.update("--each a=1,2")).Space).hiddenFile("manifest"))
	data := must.Get(os.ReadFile(path))
	put(path, string(data[:len(data)-1]))
	if r := must.Get(l.update("--each a=1,2")); r.Kept != 0 || r.Done != 2 {
		t.Errorf("got %+v", r)
	}
	binary.LittleEndian.PutUint32(data, records.Format+1)
	put(path, string(data))
	_, err := l.update("--each a=1,2")
	wantError(t, err, "a newer clfleet")
}

func TestAResultThatChangesDuringAnUpdateIsNotKept(t *testing.T) {
	for _, c := range []struct{ output, file, line string }{
		{"y", "y.npy", "--each a=1,2,3"},
		{"y.bin", "y/0.bin", "--each a=1,2,3"},
		{"y.bin", "y/0.bin", "--each a=3,1,2"},
	} {
		l := newLab(t, fmt.Sprintf(fillingJob, c.output))
		must.Get(l.update("--each a=1,2"))
		edit := func(*jobs.Outcome) { put(filepath.Join(l.out, c.file), strings.Repeat("x", 1000)) }
		_, err := Folder{Dir: l.out, Update: true}.Run(t.Context(), l.client, specIn(l.dir, c.line), Wait{Seen: edit})
		wantError(t, err, "changed during the update")
		if !strings.HasPrefix(contents(l.out)[c.file], "xxx") {
			t.Errorf("%v: the edit is lost", c)
		}
	}
}

func TestATransientRunHasNoFolderAndMustBeSealed(t *testing.T) {
	l := newLab(t, fmt.Sprintf(fillingJob, "y"))
	spec, folder := specIn(l.dir, ""), Folder{Dir: l.out}
	spec.Transient = true
	run := must.Get(l.client.Open(t.Context(), spec))
	_, errRun := folder.Run(t.Context(), l.client, spec, Wait{})
	_, errSave := folder.Save(t.Context(), run.Run, Wait{})
	if !errors.Is(errRun, errTransient) || !errors.Is(errSave, errTransient) {
		t.Errorf("got %v and %v", errRun, errSave)
	}
	_, err := Collect(t.Context(), run.Run, &Tables{}, Wait{})
	wantError(t, err, "must be sealed")
}

func TestAnOutcomeOfOtherJobsIsAnError(t *testing.T) {
	space := spaceOf(rowsOf(tens("a", 2)), "y")
	_, err := newTarget(t).take(space, success(space, 1, 2))
	wantError(t, err, "does not fit the run")
}

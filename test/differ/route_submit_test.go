package differ

import (
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"strings"

	"github.com/clfleet/clfleet/internal/must"
)

// commandLine returns the arguments of submit.
func (c *testCase) commandLine(values []assignment) []string {
	args := []string{"run", jobFileName}
	for _, a := range values {
		if a.mode != setMode {
			args = append(args, "--"+string(a.mode))
		}
		args = append(args, a.text)
	}
	if c.alone {
		args = append(args, "--alone")
	}
	if c.route.placement == inPlace {
		return append(args, "--in-place")
	}
	if c.route.placement == watched {
		args = append(args, "--watch", "--exit-when-idle", "1ms")
	}
	return append(args, "--copy")
}

// outputFlags names the folder, and the run unless there may be several.
func (f *fleet) outputFlags(r *route) []string {
	if r.placement == watched {
		return []string{"--out", "out"}
	}
	return []string{"--out", "out", "--id", f.runID()}
}

func (f *fleet) runSubmit(ctx context.Context, c *testCase, dir string) results {
	args := append(c.commandLine(c.writeFiles(workspace{dir: dir})), f.outputFlags(c.route)...)
	cmd := exec.CommandContext(ctx, filepath.Join(f.commands, "submit"), args...)
	cmd.Dir = dir
	said, _ := cmd.CombinedOutput() // the exit code says more
	defer f.delete(f.runID())

	got := readFolder(filepath.Join(dir, "out"))
	got.message = string(said)
	got.ending = map[int]ending{0: succeeded, 1: failed, 2: refused}[cmd.ProcessState.ExitCode()]
	if got.ending == "" || strings.Contains(got.message, "\ngoroutine ") { // a panic exits with 2 as well
		got.ending = crashed
	}
	return got
}

func expectFolder(a *answer) results {
	return results{ending: a.ending(), failures: a.failures(), items: a.folder()}
}

// readFolder reads every file of an output folder, which need not exist, but those of its hidden folder.
func readFolder(dir string) results {
	got := results{items: map[string]item{}}
	folder := os.DirFS(dir)
	must.Do(fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		switch {
		case name == ".clfleet" || name == "." && errors.Is(err, fs.ErrNotExist):
			return fs.SkipDir
		case path.Ext(name) == ".zarr":
			got.items[name] = item{array: readZarr(must.Get(fs.Sub(folder, name)))}
			return fs.SkipDir
		case err != nil || entry.IsDir():
			return err
		case name == "failed.jsonl":
			got.failures = decodeFailures(must.Get(fs.ReadFile(folder, name)))
		default:
			got.items[name] = decodeFile(path.Ext(name), must.Get(fs.ReadFile(folder, name)))
		}
		return nil
	}))
	return got
}

func decodeFile(extension string, file []byte) item {
	switch extension {
	case ".npy":
		return item{array: decodeNPY(file)}
	case ".h5":
		return item{array: decodeHDF5(file)}
	case ".png":
		return item{array: decodePNG(file)}
	case ".tif":
		return item{array: decodeTIFF(file)}
	case ".csv":
		return item{rows: must.Get(csv.NewReader(bytes.NewReader(file)).ReadAll())}
	default:
		return item{array: array{data: file}}
	}
}

func decodeFailures(file []byte) map[int]string {
	codes := map[int]string{}
	for line := range bytes.Lines(file) {
		var failure struct {
			Job, Last int
			Code      string
		}
		must.Do(json.Unmarshal(line, &failure))
		for job := failure.Job; job <= failure.Last; job++ {
			codes[job] += failure.Code // so that a job that is listed twice shows
		}
	}
	return codes
}

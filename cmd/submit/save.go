package main

import (
	"bytes"
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
)

// saveJob writes what a job needs into a folder, and returns the command that runs it there.
func saveJob(ctx context.Context, run *jobs.Run, space *jobs.Space, job int64, values jobs.Values, dir string) (string, error) {
	texts, jobFile, err := jobfile.Unpack(run.Plan().Graph())
	if err != nil {
		return "", usage(err)
	}
	inputs, err := run.Inputs(ctx, job)
	if err != nil {
		return "", err
	}
	files := map[string][]byte{}
	for name, text := range texts {
		files[name] = []byte(text)
	}
	var names, cells, words []string
	for _, v := range values {
		if space.Tiles != nil && slices.Contains(space.Tiles.Dims, v.Name) { // the saved inputs have the tile's size
			continue
		}
		text := v.Text
		if array, isInput := inputs[v.Name]; isInput {
			text = v.Name + ".npy"
			files[text] = append(arrayfile.Header(array, space.Fields(v.Name)), array.Data...)
		}
		if slices.ContainsFunc(run.Plan().Reductions(), func(r graph.ReductionInfo) bool { return r.Over == v.Name }) {
			words = append(words, "--grid")
		}
		names, cells, words = append(names, v.Name), append(cells, text), append(words, v.Name+"="+text)
	}
	// Only a table can give the carried cells that groups may need.
	if space.Carried != nil && slices.ContainsFunc(run.Plan().Reductions(), func(r graph.ReductionInfo) bool { return r.By != nil }) {
		for _, c := range space.Carried {
			names, cells = append(names, c.Name), append(cells, c.Cells[c.Item(job)])
		}
		var table bytes.Buffer
		if err := csv.NewWriter(&table).WriteAll([][]string{names, cells}); err != nil {
			return "", err
		}
		files["job.csv"], words = table.Bytes(), []string{"--rows", "job.csv"}
	}
	words = append([]string{"submit", "run", jobFile}, words...)
	if tiles := space.Tiles; tiles != nil {
		words = append(words, "--tile", fmt.Sprintf("%s=%d", tiles.Dims[0], max(tiles.Tile(job).Padded(0), 1)))
	}
	if timeout := run.Options().Timeout; timeout != jobs.DefaultTimeout {
		words = append(words, "--timeout", timeout.String())
	}
	dir = filepath.Clean(dir)
	if strings.HasPrefix(dir, "-") {
		dir = "./" + dir
	}
	return "cd " + shellWord(dir) + " && " + strings.Join(words, " "), writeNew(dir, files)
}

// writeNew writes files beneath a folder. It writes none if one would replace other content.
func writeNew(dir string, files map[string][]byte) error {
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for name, data := range files {
		if old, err := root.ReadFile(name); !errors.Is(err, fs.ErrNotExist) && (err != nil || !bytes.Equal(old, data)) {
			return usage(fmt.Errorf("%s already exists; choose another folder for --save", filepath.Join(dir, name)))
		}
	}
	for name, data := range files {
		if err := errors.Join(root.MkdirAll(filepath.Dir(name), 0o777), root.WriteFile(name, data, 0o666)); err != nil {
			return err
		}
	}
	return nil
}

var plainWord = regexp.MustCompile(`^[\w./+-]+$`)

func shellWord(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/cmd/submit/internal/jobinfo"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/runmeta"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/jobs"
)

func (a *app) showCommand() *cobra.Command {
	var job int64
	var dir string
	cmd := &cobra.Command{
		Use:               "show RUN --job N",
		Short:             "Show one job's values, files and outcome, or save it to run again",
		Example:           "  submit show nightly --job 412\n  submit show nightly --job 412 --save bug",
		Args:              needs("a run's id", 1, 1),
		ValidArgsFunction: a.completeRun,
		RunE: a.onRuns(func(ctx context.Context, _ *jobs.Client, run *jobs.Run) error {
			values, err := jobinfo.NewReader(run).Of(ctx, job)
			if err != nil {
				return err
			}
			outcome, err := run.Outcome(ctx, job)
			if err != nil {
				return err
			}
			if err := a.print("%s", describeJob(run, job, values, outcome)); err != nil || dir == "" {
				return err
			}
			command, err := saveJob(ctx, run, job, values, dir)
			if err != nil {
				return err
			}
			return a.print("\nThis runs it again:\n%s", command)
		}),
	}
	cmd.Flags().Int64Var(&job, "job", 0, "the job's number `N`, counted from 0")
	cmd.Flags().StringVar(&dir, "save", "", "write its job file, sources and inputs to `DIR`")
	cobra.CheckErr(errors.Join(cmd.MarkFlagRequired("job"), cmd.MarkFlagDirname("save")))
	return cmd
}

func describeJob(run *jobs.Run, job int64, values jobinfo.Values, o *jobs.Outcome) string {
	rows := [][]string{{"run", run.ID()}, {"job", strconv.FormatInt(job, 10)}}
	for _, v := range values {
		text := v.Name + "=" + v.Text
		if shape := describeArray(v.Array); v.Value.Valid() {
			rows = append(rows, []string{"value", text})
		} else if v.Text == shape {
			rows = append(rows, []string{"input", text})
		} else {
			rows = append(rows, []string{"input", text + ", " + shape})
		}
	}
	if o == nil {
		return table(append(rows, []string{"outcome", "none yet"}))
	}
	for _, out := range o.Outputs {
		rows = append(rows, []string{"output", out.Name + ", " + describeArray(out.Array)})
	}
	rows = append(rows, []string{"worker", cmp.Or(o.Worker, "none")}, []string{"device", cmp.Or(o.Device, "none")})
	if o.Failure == nil {
		return table(append(rows, []string{"outcome", "done"}))
	}
	return table(append(rows, []string{"outcome", string(o.Failure.Code)})) + o.Failure.Message
}

func describeArray(a graph.Array) string { return a.Type.String() + arrayfile.FormatShape(a.Shape) }

// saveJob writes what a job needs into a folder, and returns the command that runs it there.
func saveJob(ctx context.Context, run *jobs.Run, job int64, values jobinfo.Values, dir string) (string, error) {
	texts, jobFile, err := jobfile.Unpack(run.Plan().Graph())
	if err != nil {
		return "", usage(err)
	}
	inputs, err := run.Inputs(ctx, job)
	if err != nil {
		return "", err
	}
	n, _ := run.Jobs()
	meta, err := runmeta.Decode(run.Options().Meta, n)
	if err != nil {
		return "", err
	}
	files := map[string][]byte{}
	for name, text := range texts {
		files[name] = []byte(text)
	}
	words := []string{"submit", "run", jobFile}
	for _, v := range values {
		text := v.Text
		if array, isInput := inputs[v.Name]; isInput {
			text = v.Name + ".npy"
			files[text] = append(arrayfile.Header(array, meta.Fields[v.Name]), array.Data...)
		}
		if slices.ContainsFunc(run.Plan().Reductions(), func(r graph.ReductionInfo) bool { return r.Over == v.Name }) {
			words = append(words, "--grid")
		}
		words = append(words, v.Name+"="+text)
	}
	if timeout := run.Options().Timeout; timeout != jobs.DefaultTimeout {
		words = append(words, "--timeout", timeout.String())
	}
	if dir = filepath.Clean(dir); strings.HasPrefix(dir, "-") {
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

package main

import (
	"cmp"
	"context"
	"errors"
	"runtime/debug"
	"time"

	"github.com/spf13/cobra"

	"github.com/clfleet/clfleet/cmd/submit/internal/local"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/results"
	"github.com/clfleet/clfleet/sweep"
)

type runFlags struct {
	jobArgs
	outputFlags
	jobs.Options
	detach, overwrite bool
	inPlace, copied   bool
	update, watch     bool
	idle              time.Duration
}

func (a *app) runCommand() *cobra.Command {
	f := runFlags{Options: jobs.Options{Priority: jobs.Normal, ForFiles: true}}
	cmd := &cobra.Command{
		Use:   "run FILE [NAME=VALUE...]",
		Short: "Run a job file and write its outputs",
		Long: `Run a job file and write its outputs.

NAME=VALUE sets a param, or names an input file that all jobs share: .npy, .tif, .png, .bin,
file.npz:key or file.h5:/path. For --each and --grid, VALUES is one of these:

  1,2,5            a list
  1..1000          integers, with both ends
  3.5..4/1000      1,000 evenly spaced points, with both ends
  values.npy       a param's values, or an input's arrays along the first axis
  'frames/*.png'   an input's files, in natural order
  @list.txt        the values or files on the lines of a text file

Ctrl-C cancels the run. If submit dies in any other way, the run stays stored.`,
		Example: `  submit run heat.yaml grid=plate.npy passes=500
  submit run blur.yaml --each 'img=photos/*.png' --out blurred
  submit run logistic.yaml --grid r=3.5..4/1000 --grid seed=1..100
  submit run fit.yaml --rows samples.csv --grid seed=1..100
  id=$(submit run logistic.yaml --each r=3..4/1000000 --detach)`,
		RunE: func(cmd *cobra.Command, args []string) error { return a.run(cmd.Context(), args, &f) },
	}
	f.jobArgs.bind(cmd)
	f.outputFlags.bind(cmd)
	flags := cmd.Flags()
	flags.BoolVar(&f.overwrite, "overwrite", false, "replace other files in the folder, though never an input")
	flags.BoolVar(&f.update, "update", false, "run only the jobs that --out lacks, or whose program, values or files changed")
	flags.BoolVar(&f.watch, "watch", false, "update --out again whenever the files change, until Ctrl-C")
	flags.DurationVar(&f.idle, "exit-when-idle", 0, "with --watch, stop once no file has changed for so long")
	flags.BoolVar(&f.detach, "detach", false, "store the run, print its id and exit")
	flags.BoolVar(&f.inPlace, "in-place", false, "read and write the files where they lie (default: past 1 GiB, if every worker can)")
	flags.BoolVar(&f.copied, "copy", false, "give the run copies of its files, so that they may change at once")
	cmd.MarkFlagsMutuallyExclusive("in-place", "copy")
	cmd.MarkFlagsMutuallyExclusive("update", "detach")
	flags.StringVar(&f.ID, "id", "", "name the `RUN`; the same id and content twice make one run")
	flags.StringVar(&f.Queue, "queue", jobs.DefaultQueue, "run on the workers of the queue `NAME`")
	choiceFlag(cmd, (*string)(&f.Priority), "priority", "place in the queue", string(jobs.High), string(jobs.Normal), string(jobs.Low))
	flags.DurationVar(&f.Timeout, "timeout", jobs.DefaultTimeout, "time limit for each job, without compiling")
	flags.BoolVar(&f.Profile, "profile", false, "time every step on the device, and report it")
	flags.BoolVar(&f.Alone, "alone", false, aloneHelp)
	sanitizeFlag(cmd, &f.Queue)
	cmd.MarkFlagsMutuallyExclusive("sanitize", "detach")
	for _, other := range []string{"detach", "id", "sanitize"} {
		cmd.MarkFlagsMutuallyExclusive("watch", other)
	}
	flags.AddFlagSet(a.workerFlags)
	return cmd
}

// validate refuses flags that do not go together.
func (f *runFlags) validate() error {
	if f.Timeout <= 0 {
		return errors.New("--timeout must be above zero, as in 90s or 12h")
	}
	if f.update && f.out == "" {
		return errors.New("--update needs --out, the folder to bring up to date")
	}
	if f.watch && f.out == "" {
		return errors.New("--watch needs --out, the folder to keep up to date")
	}
	if f.idle < 0 || f.idle > 0 && !f.watch {
		return errors.New("--exit-when-idle goes with --watch, and takes a time such as 5m")
	}
	return nil
}

// place sets where the run's files are. Only a command that waits can be sure that somebody reaches them.
func (f *runFlags) place() {
	switch {
	case f.inPlace:
		f.Placement, f.Folder, f.Detached = jobs.InPlace, f.dir(f.ID), f.detach
	case !f.copied && !f.detach:
		f.Placement, f.Folder = jobs.InPlaceIfLarge, f.dir(f.ID)
	}
}

// manyFiles is where the list of files becomes most of the heap. Collecting
// sooner then saves much memory, at the cost of only a few more collections.
const manyFiles = 20_000

const aloneHelp = "give each job launches and arrays of its own, to hunt a kernel's bug"

func (a *app) run(ctx context.Context, args []string, f *runFlags) error {
	began := time.Now()
	if err := f.validate(); err != nil {
		return usage(err)
	}
	plan, assignments, err := f.load(args)
	if err != nil {
		return err
	}
	f.Tile = f.tile
	if f.watch {
		f.place()
		return a.watch(ctx, sweep.NewWatcher("", plan, assignments), f)
	}
	s, err := sweep.Parse(plan, assignments)
	if err != nil {
		return usage(err)
	}
	f.ID = cmp.Or(f.ID, jobs.NewID())
	if err := jobs.ValidID(f.ID); err != nil {
		return usage(err)
	}
	f.place()
	s.Spec.Options = f.Options
	for _, note := range s.Notes {
		a.note(note)
	}

	if max(len(s.Files), s.Named) > manyFiles {
		debug.SetGCPercent(40)
	}

	folder := results.Folder{Dir: f.dir(f.ID), Update: f.update, Overwrite: f.overwrite, Inputs: s.Lists}
	w, spec := &waiter{app: a, began: began}, &s.Spec
	err = a.connect(ctx, func(client *jobs.Client) error {
		if f.detach {
			return w.detach(ctx, client, *spec, folder, f)
		}
		report, err := w.wait(ctx, func(wait results.Wait) (results.Report, error) {
			started := wait.Started
			wait.Started = func(run *jobs.Run) {
				spec = nil // the files' headers need not stay in memory for the wait
				started(run)
			}
			return folder.Run(ctx, client, *spec, wait)
		})
		if err != nil {
			return err
		}
		return w.report(ctx, &result{Report: report, dir: folder.Dir}, f.json)
	})
	// Submit makes these checks, and they take a while. They are made here only
	// so that bad input is reported as such, whatever the state of the broker.
	if err != nil && w.run == nil && ctx.Err() == nil && exitCode(err) != exitUsage {
		if _, invalid := spec.Check(); invalid != nil {
			return invalid
		}
	}
	return err
}

func (w *waiter) detach(ctx context.Context, client *jobs.Client, spec jobs.Spec, folder results.Folder, f *runFlags) error {
	if f.inPlace {
		if err := folder.CheckRoom(client, spec); err != nil {
			return err
		}
	}
	run, err := client.Submit(ctx, spec)
	if err != nil {
		return err
	}
	w.run = run
	results.Wait{Note: w.note}.Announce(run, f.Placement)
	n, _ := run.Jobs()
	w.say("run %s is stored, with %s; `submit get %[1]s` writes its outputs", run.ID(), results.Count(n, "job"))
	if f.out != "" && !f.inPlace || f.overwrite {
		w.note("a detached run writes no files, so give --out to `submit get`")
	}
	switch {
	case f.inPlace:
		w.note("its files must stay as they are; a worker with --share, or `submit get`, reads them")
	case !client.Embedded() || run.Served(ctx):
	case local.Takes(run):
		w.note("no worker is running, so the jobs wait for `worker` or `submit get`")
	default:
		w.note("no worker serves the queue, so the jobs wait for `worker --queue " + run.Options().Queue + "`")
	}
	if f.json {
		return w.printJSON(newSummary(&results.Report{Run: run, Jobs: n}))
	}
	return w.print("%s", run.ID())
}

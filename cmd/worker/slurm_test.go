package main

import (
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/settings"
)

func parse(flags ...string) (opts options) {
	set := pflag.NewFlagSet("worker", pflag.ContinueOnError)
	must.Do(settings.Bind(set, &opts))
	must.Do(set.Parse(flags))
	return opts
}

func TestSlurmsWorkersGetTheSettingsForTheirWork(t *testing.T) {
	work := []string{
		"--queue=a", "--queue=b", "--device=gpu", "--share=/data/it's, here", "--batch-memory=1234567891", "--autoscale=false",
		"--acquire-timeout=0s", "--driver-priority=low", "--target-hit-rate=0.75", "--no-workarounds", "--log-level=debug",
	}
	head := parse(append(work, "--listen=:4222", "--http=:9090", "--slurm-workers=8", "--slurm-option=--gpus=1")...)
	got := parse(must.Get(settings.Flags(head.forNodes(Connection{Join: "join.json"})))...)
	if want := parse(append(work, "--join=join.json", "--exit-when-idle=2m")...); !reflect.DeepEqual(got, want) || got.LogLevel != slog.LevelDebug {
		t.Errorf("got %+v\nwant %+v", got, want)
	}
	if node := parse("--device=none", "--exit-when-idle=5s").forNodes(Connection{}); node.Device != nil || node.ExitWhenIdle != 5*time.Second {
		t.Errorf("a login node with no device gives %+v", node)
	}
}

func TestWrongSlurmSettingsAreRefused(t *testing.T) {
	t.Setenv("PATH", t.TempDir())
	for flags, want := range map[string]string{
		"--slurm-workers=-1":                                   "negative",
		"--slurm-option=--gpus=1":                              "needs --slurm-workers",
		"--slurm-workers=1":                                    "needs --listen",
		"--slurm-workers=1 --listen=:0 --slurm-option=gpu":     "no option of sbatch",
		"--slurm-workers=1 --listen=:0 --slurm-option=--wait":  "leave --wait out",
		"--slurm-workers=1 --listen=:0 --slurm-option=--mem=1": "sbatch on the PATH",
	} {
		if err := parse(strings.Fields(flags)...).checkSlurm(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gave %v, want %q", flags, err, want)
		}
	}
}

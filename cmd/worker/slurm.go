package main

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"time"

	"github.com/clfleet/clfleet/cmd/worker/internal/slurm"
	"github.com/clfleet/clfleet/internal/settings"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/worker"
)

// slurmIdle is how long Slurm's workers stay without work, as in deploy/slurm/worker.sbatch.
const slurmIdle = 2 * time.Minute

func (o options) checkSlurm() error {
	switch {
	case o.SlurmWorkers < 0:
		return errors.New("--slurm-workers is negative")
	case o.SlurmWorkers == 0 && len(o.SlurmOption) > 0:
		return errors.New("--slurm-option needs --slurm-workers")
	case o.SlurmWorkers == 0:
		return nil
	case o.Listen == "":
		return errors.New("--slurm-workers needs --listen, such as --listen :4222, for those workers to join")
	}
	for _, option := range o.SlurmOption {
		if err := slurm.CheckOption(option); err != nil {
			return err
		}
	}
	for _, command := range []string{"sbatch", "squeue", "scancel"} {
		if _, err := exec.LookPath(command); err != nil {
			return fmt.Errorf("--slurm-workers needs Slurm's %s on the PATH, as on a cluster's login node", command)
		}
	}
	return nil
}

// forNodes returns the settings of Slurm's workers: this one's, but for those of the broker and its addresses.
func (o options) forNodes(conn Connection) options {
	node := options{Connection: conn, Work: o.Work, ExitWhenIdle: cmp.Or(o.ExitWhenIdle, slurmIdle), LogLevel: o.LogLevel, LogFormat: o.LogFormat}
	if slices.Contains(node.Device, worker.NoDevice) {
		node.Device = nil
	}
	if len(node.Queue) == 0 {
		node.Queue = []string{jobs.DefaultQueue}
	}
	return node
}

func startSlurm(client *jobs.Client, opts options, joinFile string, log *slog.Logger) (*slurm.Allocator, error) {
	program, err := os.Executable()
	if err != nil {
		return nil, err
	}
	home := client.Conn().Home
	node := opts.forNodes(Connection{Home: home, Join: joinFile, Spool: client.Spool(), StoreLimit: opts.StoreLimit})
	flags, err := settings.Flags(node)
	if err != nil {
		return nil, err
	}
	return slurm.Start(client, slurm.Config{
		Workers: opts.SlurmWorkers, Options: opts.SlurmOption, Queues: node.Queue, Command: append([]string{program}, flags...),
		Logs: filepath.Join(home, "slurm"), Round: slurm.Round, Logger: log,
	})
}

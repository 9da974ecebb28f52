package slurm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

// A request is a Slurm job that is to run one worker.
type request struct {
	id     string
	state  string
	reason string // why it is pending

	asked, started time.Time // when it was first seen, and first seen to run
}

// States as squeue writes them, and one for a request that Slurm has forgotten.
const (
	statePending     = "PENDING"
	stateConfiguring = "CONFIGURING"
	stateRunning     = "RUNNING"
	stateUnlisted    = "no longer listed"
)

func (r request) is(other request) bool { return r.id == other.id }

func (r request) failed() bool {
	return slices.Contains([]string{"FAILED", "BOOT_FAIL", "NODE_FAIL", "OUT_OF_MEMORY", "DEADLINE"}, r.state)
}

func (r request) ended() bool {
	return r.failed() || slices.Contains([]string{"COMPLETED", "CANCELLED", "TIMEOUT", "PREEMPTED", "REVOKED", stateUnlisted}, r.state)
}

// scriptHead has the defaults of deploy/slurm/worker.sbatch. Options on sbatch's command line override them.
const scriptHead = `#!/bin/sh
#SBATCH --time=4:00:00
#SBATCH --signal=B:TERM@300
unset CLFLEET_LISTEN CLFLEET_SLURM_WORKERS CLFLEET_SLURM_OPTION
`

// script returns a batch script that becomes a command. That has all of its settings as flags.
func script(command []string) string {
	var words []string
	for _, word := range command {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	return scriptHead + "unset CLFLEET_DEVICE CLFLEET_HTTP\nexec " + strings.Join(words, " ") + "\n"
}

// reserved has the options with which an sbatch would not make one request that can be found again.
var reserved = [][2]string{
	{"--array", "-a"}, {"--clusters", "-M"}, {"--job-name", "-J"}, {"--quiet", "-Q"}, {"--wait", "-W"}, {"--test-only"}, {"--wrap"},
}

// CheckOption refuses what cannot go to sbatch.
func CheckOption(option string) error {
	if len(option) < 2 || option[0] != '-' {
		return fmt.Errorf("--slurm-option %q is no option of sbatch: write each as one word, such as --slurm-option=--partition=a,b, and as a flag if it has a comma", option)
	}
	name, _, _ := strings.Cut(option, "=")
	for _, names := range reserved {
		if long, short := names[0], names[1]; strings.HasPrefix(long, name) || option[:2] == short { // sbatch takes abbreviations
			return fmt.Errorf("--slurm-option %q: leave %s out, as the worker could not keep track of its requests with it", option, long)
		}
	}
	return nil
}

var jobID = regexp.MustCompile(`(?m)^(\d+)(;.*)?$`)

// submit makes one request, and returns its id.
func (a *Allocator) submit(ctx context.Context) (string, error) {
	output := strings.ReplaceAll(a.cfg.Logs, "%", "%%") + "/%j.log"
	ours := []string{"--parsable", "--job-name=" + a.name, "--no-requeue", "--output=" + output}
	text, err := call(ctx, script(a.cfg.Command), "sbatch", slices.Concat(ours, a.cfg.Options)...)
	if err != nil {
		return "", err
	}
	match := jobID.FindStringSubmatch(text)
	if match == nil {
		return "", fmt.Errorf("sbatch gave no job id, but %q", brief(text))
	}
	return match[1], nil
}

// list returns our requests, oldest first. Slurm keeps those that have ended for some minutes.
func (a *Allocator) list(ctx context.Context) ([]request, error) {
	text, err := call(ctx, "", "squeue", "--me", "--name="+a.name, "--all", "--states=all", "--noheader", "--sort=i", "--format=%i|%T|%r")
	return parseList(text), err
}

var listLine = regexp.MustCompile(`(?m)^(\d+)\|(\w+)\|(.*)$`)

// parseList passes over other lines, such as a site's banner.
func parseList(text string) (requests []request) {
	for _, match := range listLine.FindAllStringSubmatch(text, -1) {
		requests = append(requests, request{id: match[1], state: match[2], reason: match[3]})
	}
	return requests
}

// cancelPending spares a request that has started in the meantime.
func cancelPending(ctx context.Context, ids []string) error {
	_, err := call(ctx, "", "scancel", append([]string{"--quiet", "--state=" + statePending}, ids...)...)
	return err
}

func (a *Allocator) cancelAll(ctx context.Context) error {
	_, err := call(ctx, "", "scancel", "--quiet", "--me", "--name="+a.name)
	return err
}

// overriding matches the variables that stand for a reserved option, or would hide requests from squeue or scancel.
var overriding = regexp.MustCompile(`^(SQUEUE_|SCANCEL_|SBATCH_(ARRAY_INX|CLUSTERS|WAIT)=)`)

// commandLimit outlasts the retries that Slurm's commands make by themselves.
const commandLimit = 3 * time.Minute

// call runs one of Slurm's commands, and returns its output.
func call(ctx context.Context, input, name string, args ...string) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, commandLimit, errors.New("it did not answer"))
	defer cancel()
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, name, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), overriding.MatchString)
	cmd.Stdin, cmd.Stderr = strings.NewReader(input), &complaint
	cmd.WaitDelay = time.Second // a site's wrapper may leave a child that holds the pipes
	output, err := cmd.Output()
	if err != nil {
		said := brief(strings.ReplaceAll(complaint.String(), name+": error: ", ""))
		return "", fmt.Errorf("%s failed: %s", name, cmp.Or(said, cmp.Or(context.Cause(ctx), err).Error()))
	}
	return string(output), nil
}

// brief makes one short line of a program's output.
func brief(text string) string {
	return fmt.Sprintf("%.300s", strings.Join(strings.Fields(text), " "))
}

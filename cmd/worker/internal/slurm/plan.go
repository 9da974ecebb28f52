package slurm

import (
	"math"
	"slices"
	"time"

	"github.com/clfleet/clfleet/jobs"
)

// worthStarting is the work that a device must find, by the runs' own rates, to be worth asking for.
const worthStarting = time.Minute

// A situation is all that decides what to ask Slurm for.
type situation struct {
	limit    int               // on pending and running requests together
	mayAsk   int               // the most new requests, which is fewer after failures
	runs     []jobs.Status     // those of our queues
	workers  []jobs.WorkerInfo // those that serve them, whoever started them
	requests []request         // those that have not ended, oldest first
}

// plan returns how many workers to ask for, and which pending requests to cancel.
// A worker that has started is never cancelled: it leaves when it is idle.
func plan(s situation) (ask int, cancel []string) {
	var pending []string
	for _, r := range s.requests {
		if r.state == statePending {
			pending = append(pending, r.id)
		}
	}
	started := len(s.requests) - len(pending)
	ours, others, each := s.devices()
	lacking := usable(s.runs, ours, others) - ours
	wanted := int(max(min((lacking+each-1)/each, int64(s.limit-started)), 0))
	if wanted < len(pending) {
		return 0, pending[wanted:] // the oldest are nearest to their start
	}
	return min(wanted-len(pending), s.mayAsk), nil
}

// devices counts the devices of our requests and those of other workers, and guesses how many each new worker brings.
func (s situation) devices() (ours, others, each int64) {
	each = 1
	for _, w := range s.workers {
		switch n := int64(len(w.Devices)); {
		case slices.ContainsFunc(s.requests, func(r request) bool { return r.id == w.SlurmJob }):
			each = max(each, n)
		case !w.Draining && !w.Assists:
			others += n
		}
	}
	for _, r := range s.requests {
		if r.state == stateRunning || r.state == stateConfiguring {
			ours += each
		}
	}
	return ours, others, each
}

// usable is how many devices from Slurm the runs could keep busy. A job takes one device.
func usable(runs []jobs.Status, ours, others int64) int64 {
	var heldUp, unmeasured, measured int64
	var left time.Duration // of the run that will end last; its rate already reflects its share of the fleet
	for _, run := range runs {
		switch {
		case run.Waiting != "": // so the other workers are of no help
			heldUp += unsettled(run)
		case run.Left == 0:
			unmeasured += unsettled(run)
		default:
			measured += unsettled(run)
			left = max(left, run.Left)
		}
	}
	worthwhile := math.Ceil(float64(max(ours+others, 1)) * left.Seconds() / worthStarting.Seconds())
	return heldUp + max(unmeasured+min(measured, int64(worthwhile))-others, 0)
}

func unsettled(run jobs.Status) int64 { return run.Jobs - run.Done - run.Failed - run.Cancelled }

package intake

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/runstore"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// A device that cannot run a ticket moves it to a reroute: a lane whose name
// lists the classes that have passed it on, and from which only other classes take.
// So no device meets the same ticket twice, and none waits out a delay.

// A reroute's name has a pass for each of them, in order: one of these letters, and the class.
const (
	// refused marks a class that tried. When no class is left, one of these fails the jobs.
	refused = "r"
	// unsuited marks a class that lacks the run's needs or cannot read it. The jobs wait for another.
	unsuited = "u"
)

func passesOf(lane records.Lane) []string {
	return strings.FieldsFunc(lane.Reroute, func(r rune) bool { return r == '-' })
}

func hasPassed(lane records.Lane, class string) bool {
	return slices.ContainsFunc(passesOf(lane), func(pass string) bool { return pass[1:] == class })
}

// passedBy returns the lane for the tickets of this one that a class passes on.
func passedBy(lane records.Lane, letter, class string) records.Lane {
	passes := slices.DeleteFunc(passesOf(lane), func(pass string) bool { return pass[1:] == class })
	passes = append(passes, letter+class)
	slices.Sort(passes)
	lane.Reroute = strings.Join(passes, "-")
	return lane
}

// elsewhere reports whether a class other than this device's serves a run's lane, and has not passed its tickets on.
func (in *Intake) elsewhere(ctx context.Context, lane records.Lane) (bool, error) {
	// A class that has left costs the ticket a wait. One that was missed would cost its jobs.
	for _, maxAge := range []time.Duration{reroutesEvery, 100 * time.Millisecond} {
		classes, err := in.deviceList.classes(ctx, lane, maxAge)
		if err != nil {
			return false, err
		}
		if slices.ContainsFunc(classes, func(class string) bool { return class != in.device.Class && !hasPassed(lane, class) }) {
			return true, nil
		}
	}
	return false, nil
}

// reroutes returns the reroutes of some main lanes that this device should take from.
func (in *Intake) reroutes(ctx context.Context, main []records.Lane) (open []records.Lane, err error) {
	reroutes, err := in.store.Records.Reroutes(ctx)
	if err != nil {
		return nil, err
	}
	for _, rerouted := range reroutes {
		lane := rerouted
		if in.key.IsAny() {
			lane.Key = lane.Key.Any()
		}
		if !slices.Contains(main, lane.Main()) || slices.Contains(open, lane) {
			continue
		}
		takes := !hasPassed(lane, in.device.Class)
		if slices.Contains(passesOf(lane), refused+in.device.Class) {
			others, err := in.elsewhere(ctx, rerouted)
			if err != nil {
				return nil, err
			}
			takes = !others // the classes that they were passed to have left
		}
		if takes {
			open = append(open, lane)
		}
	}
	return open, nil
}

// Elsewhere reports whether another class of device might yet run the batch.
func (c *Claim) Elsewhere(ctx context.Context) (bool, error) {
	return c.intake.elsewhere(ctx, c.batch.Lane)
}

// Refuse passes the batch on to other classes of device. The failures of its first jobs, or of all, are in result.
func (c *Claim) Refuse(ctx context.Context, result *executor.Result) error {
	device, first := &c.intake.device, result.Parts[0]
	refusal := runstore.Refusal{Class: device.Class, Device: device.Label, Fault: *runstore.FaultOf(first.Failure), Through: c.Jobs.First - 1}
	for _, p := range result.Parts {
		refusal.Through += int64(p.Count)
	}
	if c.holdsForRun(first) {
		refusal.Through = records.MaxJobs
	}
	c.batch.Ticket.Refusals = append(c.otherRefusals(), refusal)
	reason, _, _ := strings.Cut(first.Failure.Error(), "\n")
	return c.pass(ctx, refused, "cannot run them: "+reason)
}

// leave passes the batch on to wait for another class of device, however long that takes.
func (c *Claim) leave(ctx context.Context, reason string) error {
	if !c.intake.passed.Contains(c.batch.Lane.Key) {
		c.intake.store.Conn.Logger().Info("leaving a run to other devices", "device", c.intake.device.Info.ID, "run", c.batch.Ticket.Run, "reason", reason)
	}
	return c.pass(ctx, unsuited, reason)
}

func (c *Claim) pass(ctx context.Context, letter, reason string) error {
	in, moved := c.intake, c.batch
	moved.Lane = passedBy(moved.Lane, letter, in.device.Class)
	in.passed.Add(moved.Lane.Key, reason)
	c.noteRefusal(reason)
	if moved.Lane == c.batch.Lane { // it was taken back for want of another class, and one has come since
		in.lanes.lookForReroutes()
	}
	return c.end(ctx, func() error {
		err := records.Create(ctx, in.store.Records, records.Draft[bool]{Subject: moved.Lane.RerouteRecord()})
		if err == nil {
			_ = in.store.Conn.NATS.Publish(moved.Lane.NewReroute(), nil) // else devices find it at their next look
		} else if !errors.Is(err, records.ErrTaken) {
			return err
		}
		if !c.decoded {
			return c.delivery.CopyTo(ctx, moved.Subject())
		}
		return in.store.Requeue(ctx, moved)
	})
}

func (c *Claim) otherRefusals() []runstore.Refusal {
	return slices.DeleteFunc(slices.Clone(c.batch.Ticket.Refusals), func(r runstore.Refusal) bool { return r.Class == c.intake.device.Class })
}

// RefusedThrough returns the last job that the classes which passed the batch on have all looked at.
func (c *Claim) RefusedThrough() int64 {
	through := int64(records.MaxJobs)
	for _, r := range c.otherRefusals() {
		through = min(through, r.Through)
	}
	return through
}

// holdsForRun reports whether every job of the run would fail on this device as a part did.
func (c *Claim) holdsForRun(p executor.Part) bool {
	return p.Static && !c.Run.Root.Open() && !c.Run.Table.Varies(p.DependsOn)
}

// withReasons returns this device's failure with those of the classes before it, if they differ.
func (c *Claim) withReasons(own *runstore.Fault) *runstore.Fault {
	others := c.otherRefusals()
	if !slices.ContainsFunc(others, func(r runstore.Refusal) bool { return r.Fault != *own }) {
		return own
	}
	var text strings.Builder
	text.WriteString("no kind of device that serves the queue can run it")
	for _, r := range append(others, runstore.Refusal{Device: c.intake.device.Label, Fault: *own}) {
		fmt.Fprintf(&text, "\non %s: %s: %s", r.Device, r.Fault.Code, r.Fault.Message)
	}
	return &runstore.Fault{Code: own.Code, Message: text.String()}
}

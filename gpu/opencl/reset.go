package opencl

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
)

// ResetLevel says how much a reset throws away. Each level includes those before it.
type ResetLevel string

// The reset levels.
const (
	// ResetSoft finishes all queues. Every object stays valid.
	ResetSoft ResetLevel = "soft"
	// ResetContext also empties the compile cache and releases all events.
	ResetContext ResetLevel = "context"
	// ResetHard also releases every queue, program and buffer, and makes a new context.
	ResetHard ResetLevel = "hard"
	// ResetFull also discovers the device again.
	ResetFull ResetLevel = "full"
)

var resetLevels = []ResetLevel{ResetSoft, ResetContext, ResetHard, ResetFull}

// ParseResetLevel returns the level of that name.
func ParseResetLevel(name string) (ResetLevel, error) {
	if !slices.Contains(resetLevels, ResetLevel(name)) {
		return "", fmt.Errorf("unknown reset level %q: use soft, context, hard or full", name)
	}
	return ResetLevel(name), nil
}

// Includes reports whether l does all that other does.
func (l ResetLevel) Includes(other ResetLevel) bool {
	return slices.Index(resetLevels, l) >= slices.Index(resetLevels, other)
}

// ResetReport says what a reset did.
type ResetReport struct {
	Device   string        `json:"device"`
	Level    ResetLevel    `json:"level"`
	Actions  []string      `json:"actions"`
	Duration time.Duration `json:"duration_ns"`
}

func (r *ResetReport) did(format string, args ...any) {
	r.Actions = append(r.Actions, fmt.Sprintf(format, args...))
}

// Reset brings the accelerator back to a clean state. Above ResetSoft, nothing
// else may be creating or enqueuing meanwhile, and what the reset releases
// gives ErrReleased afterwards. If ctx ends while work is still running,
// the reset stops there.
func (a *Accelerator) Reset(ctx context.Context, level ResetLevel) (ResetReport, error) {
	start, report := time.Now(), ResetReport{Device: a.ID(), Level: level}
	if _, err := ParseResetLevel(string(level)); err != nil {
		return report, err
	}
	a.lifecycle.Lock()
	defer a.lifecycle.Unlock()
	err := a.reset(ctx, &report)
	report.Duration = time.Since(start)
	if err != nil {
		return report, fmt.Errorf("%s reset of %s: %w", level, a.ID(), err)
	}
	a.health.mu.Lock()
	defer a.health.mu.Unlock()
	a.health.history.Resets++
	a.health.history.LastResetAt = time.Now()
	return report, nil
}

func (a *Accelerator) reset(ctx context.Context, r *ResetReport) error {
	if a.context.Load() == 0 {
		return fmt.Errorf("the accelerator is %w", ErrReleased)
	}
	if r.Level.Includes(ResetContext) {
		a.releaseUserEvents()
	}
	queues, err := a.finishQueues(ctx)
	switch {
	case err == nil:
		r.did("finished %d queues", queues)
	case ctx.Err() != nil || !r.Level.Includes(ResetHard):
		return err
	default: // failed work is what a hard reset is for
		r.did("gave up the work of %d queues after: %v", queues, err)
	}
	if !r.Level.Includes(ResetContext) {
		return nil
	}
	r.did("dropped %d cached programs from memory and %d from disk", a.cache.forget(), a.cache.disk.Clear())
	r.did("released %d events", a.registry.destroy(kindEvent))
	if !r.Level.Includes(ResetHard) {
		return nil
	}
	memory, handles := a.MemoryStats(), a.Handles()
	if err := a.destroyContext(); err != nil {
		return err
	}
	r.did("freed %s and %d handles", humanize.IBytes(uint64(memory.Used+memory.Idle)), handles.Total())
	if r.Level.Includes(ResetFull) {
		found, err := Select(a.ID())
		if err != nil {
			return err
		}
		if found[0].id != a.device.id {
			return fmt.Errorf("%w: the driver has replaced the device; open it again", ErrNoDevice)
		}
		r.did("discovered %s again", found[0].Name)
	}
	if err := a.createContext(); err != nil {
		return err
	}
	a.health.poisoned.Store(false)
	r.did("created a new context")
	return nil
}

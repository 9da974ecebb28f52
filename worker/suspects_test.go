package worker

import (
	"context"
	"errors"
	"sync"
	"testing"

	"github.com/clfleet/clfleet/gpu/executor"
)

// mourning tells when its crash has ended a request without the bad job.
type mourning struct {
	Executor
	bad     uint64
	victims func()
}

func (m mourning) Run(ctx context.Context, req executor.Request) (*executor.Result, error) {
	result, err := m.Executor.Run(ctx, req)
	values := req.Batches[0]
	if errors.Is(err, executor.ErrCrashed) && m.bad-values.Value("a", 0).Bits >= uint64(values.Count) {
		m.victims()
	}
	return result, err
}

func TestOnlyTheFirstCrashOfAJobCostsOtherBatches(t *testing.T) {
	const bad = 77_777
	f := newFleet(t)
	var withVictims sync.Map // of executors
	f.worker(wrapped(func(e Executor) Executor {
		return mourning{e, bad, func() { withVictims.Store(e, nil) }}
	}))
	f.failsOnly(f.submit(squares(100_000, crash, bad, bad)), bad, executor.Crashed, "")
	count := 0
	for range withVictims.Range {
		count++
	}
	if count > 1 {
		t.Errorf("%d crashes ended other batches too", count)
	}
}

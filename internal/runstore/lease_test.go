package runstore

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

func TestAWriterThatRenewsDuringTheReleaseStillLosesItsReservation(t *testing.T) {
	ctx := t.Context()
	check := func(err error) {
		t.Helper()
		must.Succeed(t, err)
	}
	store, err := Open(ctx, brokertest.Server(t).Connect())
	check(err)
	g, err := graph.New("same").Input("x", "int[1]").Output("x").Build()
	check(err)
	lease, err := store.Create(ctx, Upload{
		Root: &Root{ID: "open", Graph: g, Queue: "default", Priority: Priorities[0], Timeout: time.Second},
		Body: func(context.Context, records.Key) (records.Body, error) { return records.Body{}, nil },
	})
	check(err)
	defer lease.Drop()
	renew := func() error { return lease.update(ctx, func(*reservation) {}) }

	check(lease.Run.seal(ctx))
	complete, err := lease.Run.State(ctx)
	check(err)
	check(renew())
	check(lease.Run.release(ctx, complete))
	if err := renew(); !errors.Is(err, ErrDeleted) {
		t.Errorf("the writer's next renewal gave %v", err)
	}
}

package memory

import (
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// This file takes bytes across the bus, between the host and a device's own
// memory. Many small arrays cross it together, through scratch memory.

func (a *deviceArena) publish(q *queues.Queue, s scratchBytes) error {
	return q.Write(queues.Command{}, s.place.Buffer, s.place.At, s.data)
}

func (a *deviceArena) collect(q *queues.Queue, s scratchBytes) error {
	return q.Read(s.place.Buffer, s.place.At, s.data)
}

// readsBehind is false without pinned memory, as a read then blocks in the driver, which may spin.
func (a *deviceArena) readsBehind() bool { return a.w.store.acc.Adapter().PinsHost }

// crossDirectly has cross take the ranges that need no scratch memory, and returns the others.
func (a *deviceArena) crossDirectly(ranges []Range, cross func(scratchBytes) error) (others []Range, err error) {
	few := len(ranges) <= threshold.OwnLaunchTransfers
	for _, s := range ranges {
		places := a.w.places[s.Array][s.Job:][:s.Count]
		whole := s.Count == 1 || s.step() > 0 && places[s.Count-1] == places[0].Plus(int64(len(s.Data))-s.Size)
		switch {
		case s.Size == 0:
		case whole && (few || len(s.Data) >= threshold.UngatheredBytes && s.Count > 1):
			err = cross(scratchBytes{places[0].Plus(s.Offset), s.Data})
		case s.Size >= threshold.OwnCommandBytes:
			for job, place := range places {
				if err := cross(scratchBytes{place.Plus(s.Offset), s.Data[int64(job)*s.step():][:s.Size]}); err != nil {
					return nil, err
				}
			}
		default:
			others = append(others, s)
		}
		if err != nil {
			return nil, err
		}
	}
	return others, nil
}

func (a *deviceArena) load(q *queues.Queue, transfers []transfer, ranges []Range) error {
	ranges, err := a.crossDirectly(ranges, func(s scratchBytes) error { return a.publish(q, s) })
	if err != nil {
		return err
	}
	arriving, err := a.send(q, ranges)
	if err != nil {
		return err
	}
	return a.w.transfer(q, queues.Command{Direction: opencl.OnDevice}, append(transfers, arriving...))
}

// send puts ranges in scratch memory on the device, and returns the transfers from there to their places.
func (a *deviceArena) send(q *queues.Queue, ranges []Range) ([]transfer, error) {
	if len(ranges) == 0 {
		return nil, nil
	}
	all, transfers, err := a.w.scratchForRanges(ranges, false)
	if err != nil {
		return nil, err
	}
	if len(all.data)/len(ranges) < threshold.UngatheredBytes {
		all.gather(ranges)
		return transfers, a.publish(q, all)
	}
	for arrayRange, part := range all.each(ranges) {
		if err := a.publish(q, scratchBytes{part.place, arrayRange.Data}); err != nil {
			return nil, err
		}
	}
	return transfers, nil
}

func (a *deviceArena) read(q *queues.Queue, ranges []Range) error {
	ranges, err := a.crossDirectly(ranges, func(s scratchBytes) error { return a.collect(q, s) })
	if err != nil || len(ranges) == 0 {
		return err
	}
	all, transfers, err := a.w.scratchForRanges(ranges, true)
	if err != nil {
		return err
	}
	if err := a.w.transfer(q, queues.Command{Direction: opencl.OnDevice}, transfers); err != nil {
		return err
	}
	if len(all.data)/len(ranges) < threshold.UngatheredBytes {
		q.Then(func() { all.scatter(ranges) })
		return a.collect(q, all)
	}
	for arrayRange, part := range all.each(ranges) {
		if err := a.collect(q, scratchBytes{part.place, arrayRange.Data}); err != nil {
			return err
		}
	}
	return nil
}

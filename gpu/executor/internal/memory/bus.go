package memory

import (
	"github.com/clfleet/clfleet/gpu/executor/internal/queues"
	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// This file takes bytes across the bus, between the host and a device's own
// memory. Many small arrays cross it together, through scratch memory.

func (a *deviceArena) publish(q *queues.Queue, s staged) error {
	return q.Write(queues.Command{}, s.place.Buffer, s.place.At, s.data)
}

func (a *deviceArena) collect(q *queues.Queue, s staged) error {
	return q.Read(s.place.Buffer, s.place.At, s.data)
}

// readsBehind is false without pinned memory, as a read then blocks in the driver, which may spin.
func (a *deviceArena) readsBehind() bool { return a.w.store.acc.Adapter().PinsHost }

// crossDirectly has cross take the strips that need no staging, and returns the others.
func (a *deviceArena) crossDirectly(strips []Strip, cross func(staged) error) (others []Strip, err error) {
	few := len(strips) <= threshold.OwnLaunchTransfers
	for _, s := range strips {
		places := a.w.places[s.Array][s.Job:][:s.Count]
		whole := s.Count == 1 || s.step() > 0 && places[s.Count-1] == places[0].Plus(int64(len(s.Data))-s.Size)
		switch {
		case s.Size == 0:
		case whole && (few || len(s.Data) >= threshold.UngatheredBytes && s.Count > 1):
			err = cross(staged{places[0].Plus(s.Offset), s.Data})
		case s.Size >= threshold.OwnCommandBytes:
			for job := 0; job < s.Count && err == nil; job++ {
				err = cross(staged{places[job].Plus(s.Offset), s.Data[int64(job)*s.step():][:s.Size]})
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

func (a *deviceArena) load(q *queues.Queue, flows []flow, strips []Strip) error {
	strips, err := a.crossDirectly(strips, func(s staged) error { return a.publish(q, s) })
	if err == nil && len(strips) > 0 {
		var arriving []flow
		arriving, err = a.send(q, strips)
		flows = append(flows, arriving...)
	}
	if err != nil {
		return err
	}
	return a.w.flow(q, queues.Command{Direction: opencl.OnDevice}, flows)
}

// send puts strips in scratch memory on the device, and returns the flows from there to their places.
func (a *deviceArena) send(q *queues.Queue, strips []Strip) ([]flow, error) {
	all, flows, err := a.w.stageStrips(strips, false)
	if err != nil {
		return nil, err
	}
	if len(all.data)/len(strips) < threshold.UngatheredBytes {
		all.gather(strips)
		return flows, a.publish(q, all)
	}
	for strip, part := range all.each(strips) {
		if err := a.publish(q, staged{part.place, strip.Data}); err != nil {
			return nil, err
		}
	}
	return flows, nil
}

func (a *deviceArena) read(q *queues.Queue, strips []Strip) error {
	strips, err := a.crossDirectly(strips, func(s staged) error { return a.collect(q, s) })
	if err != nil || len(strips) == 0 {
		return err
	}
	all, flows, err := a.w.stageStrips(strips, true)
	if err != nil {
		return err
	}
	if err := a.w.flow(q, queues.Command{Direction: opencl.OnDevice}, flows); err != nil {
		return err
	}
	if len(all.data)/len(strips) < threshold.UngatheredBytes {
		q.Then(func() { all.scatter(strips) })
		return a.collect(q, all)
	}
	for strip, part := range all.each(strips) {
		if err := a.collect(q, staged{part.place, strip.Data}); err != nil {
			return err
		}
	}
	return nil
}

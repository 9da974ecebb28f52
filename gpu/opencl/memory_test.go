package opencl_test

import (
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

var (
	plain opencl.MemOptions
	now   opencl.Sync
)

func TestTransfersStayInBounds(t *testing.T) {
	r := newRig(t, opencl.Options{})
	y := upload[byte](r, 1, 2, 3, 4)
	wantText(t, r.q.Write(y.Buffer, 2, make([]byte, 3), now), "3 bytes at offset 2", "4 bytes")
	wantText(t, r.q.Read(y.Buffer, math.MaxInt64, make([]byte, 1), now), "do not lie")
	wantText(t, r.q.Fill(y.Buffer, make([]byte, 3), 0, 3, now), "power of two")
	wantText(t, r.q.Fill(y.Buffer, nil, 0, 4, now), "power of two")
	wantText(t, newRig(t, opencl.Options{}).q.Read(y.Buffer, 0, make([]byte, 1), now), "another accelerator")
	must.Do(y.Write(r.ctx, r.q, []byte{9}))
	expect(r, y, 9, 2, 3, 4)
	expect(r, upload[float64](r))
}

func TestPoolNeverShowsEarlierData(t *testing.T) {
	r := newRig(t, opencl.Options{})
	k, y := r.kernel("scale"), upload(r, make([]int32, 128)...)
	for _, start := range [][]int32{nil, {1, 2, 3}} {
		upload(r, slices.Repeat([]int32{-1}, 128)...).Release()
		before := r.MemoryStats()
		x := must.Get(opencl.Alloc[int32](r.ctx, r.q, 3, plain))
		if start != nil {
			must.Do(r.q.Fill(x.Buffer, []byte{7}, 0, 12, now))
			x.Release()
			x = upload(r, start...)
		}
		// The kernel reads past the array, into the rest of its size class.
		must.Do(r.launch(k, 128, y.Arg(), x.Arg(), opencl.Scalar[int32](1)))
		expect(r, y, append(start, make([]int32, 128-len(start))...)...)
		x.Release()
		if after := r.MemoryStats(); after.Allocations != before.Allocations || after.Reuses == before.Reuses {
			t.Errorf("the buffer was not reused: %+v", after)
		}
	}
}

func TestPoolWaitsForABuffersWork(t *testing.T) {
	r := newRig(t, opencl.Options{})
	slow, old := must.Get(r.NewQueue(opencl.QueueProperties{})), upload[byte](r, 0)
	gate := r.stall(slow)
	must.Do(slow.Fill(old.Buffer, []byte{9}, 0, 1, now))
	old.Release()
	y := upload[byte](r, 1)
	must.Do(gate.Complete())
	must.Do(slow.Finish(r.ctx))
	expect(r, y, 1)
	must.Get(r.AllocDirty(1, plain))
	if r.MemoryStats().Reuses != 1 {
		t.Errorf("the finished buffer was not reused: %+v", r.MemoryStats())
	}
}

func TestPoolKeepsItsBounds(t *testing.T) {
	const limit, idle = 1 << 20, 1 << 19
	r := newRig(t, opencl.Options{MemoryLimit: limit, PoolBytes: idle})
	rapid.Check(t, func(t *rapid.T) {
		var live []*opencl.Buffer
		for _, size := range rapid.SliceOf(rapid.Int64Range(-limit/2, limit/2)).Draw(t, "sizes") {
			if size < 0 && len(live) > 0 {
				live[0].Release()
				live = live[1:]
			} else if size >= 0 {
				fits := r.MemoryStats().Used+max(size, 1) <= limit
				b, err := r.q.Alloc(size, plain, now)
				live = append(live, b)
				if fits != (err == nil) {
					t.Fatalf("%d bytes with %+v: %v", size, r.MemoryStats(), err)
				}
			}
			if s := r.MemoryStats(); s.Used+s.Idle > limit || s.Idle > idle {
				t.Fatalf("past a bound: %+v", s)
			}
		}
		for _, b := range live {
			b.Release()
		}
	})
	_, err := r.q.Alloc(limit+1, plain, now)
	wantError(t, err, opencl.ErrOutOfMemory)
	_, err = r.NewBuffer(math.MaxInt64, plain)
	wantError(t, err, opencl.ErrOutOfMemory)
	r.Trim()
	if r.Handles().Buffers != 0 || r.MemoryStats().Used != 0 {
		t.Errorf("left after Trim: %+v, %+v", r.Handles(), r.MemoryStats())
	}
}

func TestSubBufferKeepsItsParent(t *testing.T) {
	r := newRig(t, opencl.Options{})
	align := r.Info().Alignment
	whole := upload(r, append(make([]byte, align), 1, 2, 3)...)
	_, err := whole.Sub(1, 2)
	wantText(t, err, "multiple of")
	part := opencl.Array[byte]{Buffer: must.Get(whole.Sub(align, 3))}
	whole.Release()
	upload(r, make([]byte, align+3)...).Release()
	expect(r, part, 1, 2, 3)
	part.Release()
	if r.MemoryStats().Used != 0 {
		t.Errorf("memory: %+v", r.MemoryStats())
	}
}

func TestHostMemory(t *testing.T) {
	r := newRig(t, opencl.Options{})
	pinned := must.Get(r.NewPinned(r.ctx, 4))
	pinned.Bytes()[0] = 21
	x, host := upload[int32](r, 0), []int32{0}
	must.Do(r.q.Write(x.Buffer, 0, pinned.Bytes(), now))
	y := must.Get(r.WrapHost(opencl.AsBytes(host), opencl.WriteOnly))
	must.Do(r.launch(r.kernel("scale"), 1, y.Arg(), x.Arg(), opencl.Scalar[int32](2)))
	mapped := must.Get(r.q.Map(y, 0, 4, now))
	must.Do(r.q.Finish(r.ctx))
	if mapped[0] != 42 || host[0] != 42 {
		t.Errorf("mapped %v, host %v", mapped, host)
	}
	must.Do(r.q.Unmap(y, mapped, now))
	y.Release()
	pinned.Release()
	pinned.Release()
	if h := r.Handles(); h.Buffers != 1 || h.Queues != 1 {
		t.Errorf("handles: %+v", h)
	}
}

func TestImages(t *testing.T) {
	r := newRig(t, opencl.Options{})
	desc := opencl.ImageDesc{Width: 2, Height: 1, Channels: 4, Type: opencl.ChannelFloat}
	first, flat := must.Get(r.NewImage(desc)), must.Get(r.NewImage(desc))
	deep := must.Get(r.NewImage(opencl.ImageDesc{Width: 1, Height: 1, Depth: 2, Channels: 4, Type: opencl.ChannelUnorm8, Access: opencl.ReadOnly}))
	pixels := []float32{2, 0, 0, 0, 4, 0, 0, 0}
	must.Do(r.q.WriteImage(first, opencl.AsBytes(pixels), now))
	must.Do(r.q.CopyImage(flat, first, now))
	must.Do(r.q.CopyToImage(deep, upload[byte](r, 0, 0, 0, 0, 255, 0, 0, 0).Buffer, 0, now))
	sampler := must.Get(r.NewSampler(opencl.SamplerDesc{Addressing: opencl.AddressClampToEdge, Linear: true}))
	k, y := r.kernel("sample"), upload[float32](r, 0, 0)
	must.Do(r.launch(k, 1, y.Arg(), flat.Arg(), deep.Arg(), sampler.Arg()))
	expect(r, y, 3, 1)
	wantText(t, r.launch(k, 1, y.Arg(), y.Arg(), deep.Arg(), sampler.Arg()), "image2d_t flat", "a buffer")

	back := upload(r, make([]float32, 8)...)
	must.Do(r.q.CopyFromImage(back.Buffer, 0, flat, now))
	expect(r, back, pixels...)
	must.Do(r.q.ClearImage(flat, now))
	must.Do(r.q.ReadImage(flat, opencl.AsBytes(pixels), now))
	must.Do(r.q.Finish(r.ctx))
	if slices.Max(pixels) != 0 {
		t.Errorf("a cleared image holds %v", pixels)
	}

	wantText(t, r.q.ReadImage(flat, nil, now), "32 bytes")
	desc.Channels = 3
	_, err := r.NewImage(desc)
	wantText(t, err, "1, 2 or 4 channels")
	for _, m := range []*opencl.Image{first, flat, deep} {
		m.Release()
	}
	sampler.Release()
	if r.Handles().Images+r.Handles().Samplers != 0 {
		t.Errorf("handles: %+v", r.Handles())
	}
}

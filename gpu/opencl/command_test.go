package opencl_test

import (
	"bytes"
	"math/rand/v2"
	"os"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

// noise returns bytes in which any shift shows.
func noise(size int64) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(data) // never fails
	return data
}

// await runs a command that must wait for a gate, and returns its times. It waits
// for nothing but the command's own event.
func (r *rig) await(enqueue func(opencl.Sync) error) opencl.Times {
	gate := must.Get(r.NewUserEvent())
	defer gate.Release()
	var done *opencl.Event
	must.Do(enqueue(opencl.Sync{After: []*opencl.Event{gate.Event}, Event: &done}))
	defer done.Release()
	if must.Get(done.Done()) {
		r.tb.Error("the command did not wait for its event")
	}
	must.Do(gate.Complete())
	must.Do(done.Wait(r.ctx))
	return must.Get(done.Times())
}

func TestTransfersMatchAModel(t *testing.T) {
	const size = 4096
	r := newRig(t, opencl.Options{})
	r.CutAt(256)
	data := noise(size)
	src := upload(r, data...)
	queues := []*opencl.Queue{
		must.Get(r.NewQueue(opencl.QueueProperties{Profiling: true})),
		must.Get(r.NewQueue(opencl.QueueProperties{Profiling: true, OutOfOrder: true})),
	}
	rapid.Check(t, func(t *rapid.T) {
		draw := func(least, most int64) int64 { return rapid.Int64Range(least, most).Draw(t, "n") }
		q := queues[draw(0, 1)]
		how := rapid.SampledFrom([]string{"fill", "read", "write", "copy"}).Draw(t, "how")
		length, from, to, source := draw(0, 700), draw(0, 500), draw(0, 500), data
		if how == "fill" {
			length, from, to, source = length&^3, 0, to&^3, bytes.Repeat(data[:4], size/4)
		}
		want := make([]byte, size)
		copy(want[to:][:length], source[from:])

		got := make([]byte, size)
		dst := must.Get(opencl.Alloc[byte](r.ctx, r.q, size, plain))
		defer dst.Release()
		times := r.await(func(s opencl.Sync) error {
			switch how {
			case "fill":
				return q.Fill(dst.Buffer, data[:4], to, length, s)
			case "read":
				return q.Read(src.Buffer, from, got[to:][:length], s)
			case "write":
				return q.Write(dst.Buffer, to, data[from:][:length], s)
			}
			return q.Copy(dst.Buffer, to, src.Buffer, from, length, s)
		})
		if how != "read" {
			got = must.Get(dst.Read(r.ctx, r.q))
		}
		if !bytes.Equal(got, want) {
			t.Fatalf("%s of %d bytes: got %v, want %v", how, length, got, want)
		}
		if times.Queued > times.Started || times.Started > times.Ended || r.Handles().Events != 0 {
			t.Fatalf("times %+v, handles %+v", times, r.Handles())
		}
	})
	wantText(t, r.q.Copy(src.Buffer, 512, src.Buffer, 0, 1024, now), "overlap")
}

func TestTimesCoverEveryPart(t *testing.T) {
	r := newRig(t, opencl.Options{})
	r.CutAt(128)
	y := must.Get(opencl.Alloc[byte](r.ctx, r.q, 1024, plain))
	q := must.Get(r.NewQueue(opencl.QueueProperties{Profiling: true}))
	var filled *opencl.Event
	must.Do(q.Fill(y.Buffer, []byte{1}, 0, 1024, opencl.Sync{Event: &filled}))
	must.Do(filled.Wait(r.ctx))
	first, last := filled.PartTimes()
	if got := must.Get(filled.Times()); got.Queued != first.Queued || got.Started != first.Started || got.Ended != last.Ended {
		t.Errorf("got %+v, from %+v to %+v", got, first, last)
	}
}

func TestImagesMoveInParts(t *testing.T) {
	r := newRig(t, opencl.Options{})
	r.CutAt(128)
	for _, depth := range []int{0, 5} {
		desc := opencl.ImageDesc{Width: 4, Height: 19, Depth: depth, Channels: 4, Type: opencl.ChannelUint8}
		first, second := must.Get(r.NewImage(desc)), must.Get(r.NewImage(desc))
		between := must.Get(r.q.Alloc(desc.Size()+16, plain, now))
		pixels, got := noise(desc.Size()), make([]byte, desc.Size())
		expectPixels := func(want []byte) {
			t.Helper()
			must.Do(r.q.ReadImage(first, got, now))
			must.Do(r.q.Finish(r.ctx))
			if !bytes.Equal(got, want) {
				t.Errorf("%+v holds %v, want %v", desc, got, want)
			}
		}
		must.Do(r.q.WriteImage(first, pixels, now))
		must.Do(r.q.CopyImage(second, first, now))
		must.Do(r.q.ClearImage(first, now))
		expectPixels(make([]byte, desc.Size()))
		must.Do(r.q.CopyFromImage(between, 16, second, now))
		must.Do(r.q.CopyToImage(first, between, 16, now))
		expectPixels(pixels)
	}
}

func TestCommandsWithoutEventsAllocateNothing(t *testing.T) {
	r := newRig(t, opencl.Options{})
	k, x, y := r.kernel("scale"), upload[int32](r, 1), upload[int32](r, 2)
	args, pattern := []opencl.Arg{y.Arg(), x.Arg(), opencl.Scalar[int32](1)}, []byte{1}
	allocations := testing.AllocsPerRun(100, func() {
		must.Do(r.q.Launch(k, opencl.Global(1), args, now))
		must.Do(r.q.Fill(x.Buffer, pattern, 0, 4, now))
		must.Do(r.q.Copy(y.Buffer, 0, x.Buffer, 0, 4, now))
	})
	if allocations != 0 {
		t.Errorf("three commands made %v allocations", allocations)
	}
}

// This takes 12 GiB of the device's memory and 6 GiB of the host's.
func TestSixGibibytes(t *testing.T) {
	if os.Getenv("CLFLEET_TEST_LARGE") == "" {
		t.Skip("set CLFLEET_TEST_LARGE to run it")
	}
	const size = 6 << 30
	r := newRig(t, opencl.Options{})
	q := must.Get(r.NewQueue(opencl.QueueProperties{Profiling: true}))
	first, second := must.Get(r.NewBuffer(size, plain)), must.Get(r.NewBuffer(size, plain))
	host := make([]byte, size)
	run := func(name string, enqueue func(opencl.Sync) error) {
		var done *opencl.Event
		must.Do(enqueue(opencl.Sync{Event: &done}))
		defer done.Release()
		must.Do(done.Wait(r.ctx))
		t.Logf("%s: %v", name, must.Get(done.Times()).Duration())
	}
	expectRepeats := func(b *opencl.Buffer, want []byte) {
		t.Helper()
		clear(host)
		run("read", func(s opencl.Sync) error { return q.Read(b, 0, host, s) })
		for at := 0; at < size; at += len(want) {
			if !bytes.HasPrefix(want, host[at:min(at+len(want), size)]) {
				t.Fatalf("the bytes after offset %d are wrong", at)
			}
		}
	}

	run("fill", func(s opencl.Sync) error { return q.Fill(first, []byte{1, 2, 3, 4}, 0, size, s) })
	expectRepeats(first, bytes.Repeat([]byte{1, 2, 3, 4}, 1<<18))

	text := noise(1_000_003) // a prime, so that no two parts are alike
	for at := 0; at < size; at += len(text) {
		copy(host[at:], text)
	}
	run("write", func(s opencl.Sync) error { return q.Write(first, 0, host, s) })
	run("copy", func(s opencl.Sync) error { return q.Copy(second, 0, first, 0, size, s) })
	run("fill", func(s opencl.Sync) error { return q.Fill(first, []byte{0}, 0, size, s) })
	run("copy back", func(s opencl.Sync) error { return q.Copy(first, 0, second, 0, size, s) })
	expectRepeats(first, text)
}

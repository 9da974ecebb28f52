package differ

import (
	"context"
	"path"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/internal/must"
)

// A device runs the reference's kernels as they are written, on one queue.
type device struct {
	*opencl.Accelerator
	queue    *opencl.Queue
	programs map[build]*opencl.Program
}

type build struct {
	program *program
	options string
}

func newDevice(a *opencl.Accelerator) *device {
	return &device{a, must.Get(a.NewQueue(opencl.QueueProperties{})), map[build]*opencl.Program{}}
}

func (j *job) kernel(name string) *opencl.Kernel {
	p := j.answer.program
	b := build{program: p}
	if p.define != "" {
		b.options = "-DSALT=" + j.scalars[p.define].String()
	}
	if j.device.programs[b] == nil {
		source := opencl.Source{Code: strings.Join(mapped(p.sources, kernelFile), "\n") + p.code, Options: b.options}
		if p.header != "" {
			source.Headers = []opencl.Header{{Name: path.Base(p.header), Text: kernelFile(p.header)}}
		}
		j.device.programs[b] = must.Get(j.device.Build(context.Background(), source))
	}
	return must.Get(j.device.programs[b].Kernel(name))
}

// launch gives each array a new buffer, runs the kernel, and reads every buffer back.
func (j *job) launch(s *step) {
	r := opencl.Global(j.sizes(s.global)...)
	items := product(r.Global[:r.Dims])
	if items == 0 {
		return
	}
	copy(r.Local[:], j.sizes(s.local))
	copy(r.Offset[:], j.sizes(s.offset))
	for axis := range s.local {
		require(r.Local[axis] > 0 && r.Global[axis]%r.Local[axis] == 0, "local does not divide global")
	}
	if s.local == nil && items <= 1<<20 {
		r.Local = [3]int{1, 1, 1} // such a kernel cannot tell, and a driver may compile again for each size
	}

	l := &launch{device: j.device}
	defer l.release()
	// Each argument is checked by itself, whatever the others read.
	measuring, measured := j.measuring, j.measuring
	for _, a := range s.args {
		j.measuring = measuring
		l.args = append(l.args, j.argument(l, a))
		measured = measured || j.measuring
	}
	j.measuring = measured
	if s.writesAt != nil && j.int(s.writesAt) >= j.arrays[s.target.array].len() {
		j.measuring = true // only running shows it
		panic(&fault{"out_of_bounds", "a kernel writes past its array"})
	}
	if j.storedNaN {
		panic(undecided("a kernel may see the payload of a NaN"))
	}
	must.Do(l.queue.Launch(j.kernel(s.kernel), r, l.args, opencl.Sync{}))
	for _, read := range l.reads {
		must.Do(read())
	}
}

// A launch holds one kernel's arguments.
type launch struct {
	*device
	args     []opencl.Arg
	reads    []func() error
	releases []func()
}

func (l *launch) release() {
	must.Do(l.queue.Finish(context.Background()))
	for _, release := range l.releases {
		release()
	}
}

func (j *job) argument(l *launch, a argument) opencl.Arg {
	switch a.kind {
	case arrayArgument, bytesArgument:
		whole := j.arrays[a.region.array]
		if dimensions := j.answer.declaration(a.region.array).image; dimensions > 0 {
			return l.image(whole, dimensions)
		}
		from, _ := j.span(a.region, whole.len())
		return l.buffer(whole.data[from*whole.typ.size:])
	case structArgument:
		return opencl.Bytes(j.arrays[a.region.array].data)
	case scalarArgument:
		v, scalar := j.eval(a.values[0]), zeros(a.typ)
		unchecked := j.unchecked
		j.unchecked = true // only the compiler knows the parameter's type
		scalar.set(0, v)
		j.unchecked = unchecked
		return opencl.Bytes(scalar.data)
	case vectorArgument:
		vector := zeros(a.typ, a.lanes+a.lanes%2) // three lanes take the room of four
		for lane := range a.lanes {
			vector.set(lane, j.eval(a.values[lane%len(a.values)]))
		}
		return opencl.Bytes(vector.data)
	case localArgument:
		return opencl.Local(j.int(a.values[0]) * a.typ.size)
	case samplerArgument:
		return l.sampler(a.sampler)
	default:
		return opencl.Arg{}
	}
}

func (l *launch) buffer(data []byte) opencl.Arg {
	b := must.Get(l.NewBuffer(int64(max(len(data), 1)), opencl.MemOptions{}))
	l.releases = append(l.releases, b.Release)
	if len(data) > 0 {
		must.Do(l.queue.Write(b, 0, data, opencl.Sync{}))
		l.reads = append(l.reads, func() error { return l.queue.Read(b, 0, data, opencl.Sync{}) })
	}
	return b.Arg()
}

var channelTypes = map[*element]opencl.ChannelType{
	unorm8Type: opencl.ChannelUnorm8, unorm16Type: opencl.ChannelUnorm16,
	ucharType: opencl.ChannelUint8, ushortType: opencl.ChannelUint16, uintType: opencl.ChannelUint32,
	halfType: opencl.ChannelHalf, floatType: opencl.ChannelFloat,
}

func (l *launch) image(a array, dimensions int) opencl.Arg {
	d := opencl.ImageDesc{
		Width: a.shape[dimensions-1], Height: a.shape[dimensions-2], Channels: product(a.shape[dimensions:]), Type: channelTypes[a.typ],
	}
	if dimensions == 3 {
		d.Depth = a.shape[0]
	}
	image := must.Get(l.NewImage(d))
	l.releases = append(l.releases, image.Release)
	must.Do(l.queue.WriteImage(image, a.data, opencl.Sync{}))
	l.reads = append(l.reads, func() error { return l.queue.ReadImage(image, a.data, opencl.Sync{}) })
	return image.Arg()
}

var addressingModes = map[string]opencl.Addressing{
	"clamp": opencl.AddressClamp, "repeat": opencl.AddressRepeat, "mirrored_repeat": opencl.AddressMirroredRepeat,
}

func (l *launch) sampler(words []string) opencl.Arg {
	d := opencl.SamplerDesc{
		Normalized: slices.Contains(words, "normalized"), Linear: slices.Contains(words, "linear"), Addressing: opencl.AddressClampToEdge,
	}
	for _, word := range words {
		if addressing, ok := addressingModes[word]; ok {
			d.Addressing = addressing
		}
	}
	sampler := must.Get(l.NewSampler(d))
	l.releases = append(l.releases, sampler.Release)
	return sampler.Arg()
}

package executor

import (
	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// load gives every array its place and its first contents.
func (p *piece) load() error {
	infos := p.family.program.plan.Arrays()
	p.starts = resized(p.starts, len(infos))
	for array, a := range p.family.arrays {
		start := &p.starts[array]
		*start = memory.Start{Sizes: start.Sizes[:0], Data: start.Data[:0], Zero: p.family.schedule.Arrays[array].Zero, Name: p.family.names[array]}
		if a.Kind == memory.Unused {
			continue
		}
		for _, s := range p.spans {
			p.addStart(start, s, array, &infos[array])
		}
		if !infos[array].Input {
			start.Data = nil
		}
	}
	return p.workspace.Load(p.starts, len(p.jobs))
}

// addStart adds a span's jobs to the start of an array.
func (p *piece) addStart(start *memory.Start, s span, array int, info *graph.ArrayInfo) {
	g := &s.group.checked
	size := g.Arrays[array].Size()
	for range s.count {
		start.Sizes = append(start.Sizes, size)
	}
	if info.Image != 0 {
		desc := imageDesc(info, g.Arrays[array].Shape)
		for range s.count {
			start.Images = append(start.Images, desc)
		}
	}
	if !info.Input {
		return
	}
	data := p.request.Batches[s.group.batch].Inputs[info.Name].Data
	if start.Name != (memory.Name{}) {
		start.Data = append(start.Data[:0], data)
		return
	}
	step := size
	if int64(len(data)) == size {
		step = 0
	}
	for job := range s.count {
		start.Data = append(start.Data, data[int64(g.First+s.first+job)*step:][:size])
	}
}

var channelTypes = map[graph.Type]opencl.ChannelType{
	graph.Char: opencl.ChannelInt8, graph.Short: opencl.ChannelInt16, graph.Int32: opencl.ChannelInt32,
	graph.UChar: opencl.ChannelUint8, graph.UShort: opencl.ChannelUint16, graph.UInt32: opencl.ChannelUint32,
	graph.Unorm8: opencl.ChannelUnorm8, graph.Unorm16: opencl.ChannelUnorm16,
	graph.Half: opencl.ChannelHalf, graph.Float32: opencl.ChannelFloat,
}

func imageDesc(info *graph.ArrayInfo, shape []int) opencl.ImageDesc {
	desc := opencl.ImageDesc{Width: shape[info.Image-1], Height: shape[info.Image-2], Channels: 1, Type: channelTypes[info.Type]}
	if info.Image == 3 {
		desc.Depth = shape[0]
	}
	if len(shape) > info.Image {
		desc.Channels = shape[info.Image]
	}
	return desc
}

// unload enqueues the copies of the outputs to the block of results.
func (p *piece) unload(results []byte) error {
	plan := p.family.program.plan
	p.transfers = p.transfers[:0]
	var pixels []memory.Pixels
	for i, out := range plan.Outputs() {
		info := &plan.Arrays()[out.Array]
		untouched := info.Input && !p.family.schedule.Arrays[out.Array].Written
		job := 0
		for _, s := range p.spans {
			rest := s.output(results, i)
			size := len(rest) / s.count
			for end := job + s.count; job < end; job++ {
				data := rest[:size]
				rest = rest[size:]
				switch {
				case size == 0 || p.failed[job]:
				case untouched:
					copy(data, p.starts[out.Array].Of(job))
				case info.Image != 0:
					pixels = append(pixels, memory.Pixels{Image: p.image(job, out.Array), Data: data})
				default:
					p.transfers = append(p.transfers, memory.Transfer{Place: p.place(job, out.Array), Data: data})
				}
			}
		}
	}
	if err := p.workspace.Read(p.queues.Main(), p.transfers); err != nil {
		return err
	}
	return p.workspace.ReadImages(p.queues.Main(), pixels)
}

func (p *piece) image(job, array int) *opencl.Image {
	return p.workspace.Image(p.storage(job, array), job)
}

package executor

import (
	"slices"

	"github.com/clfleet/clfleet/gpu/executor/internal/memory"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// load gives every array its place and its first contents.
func (p *chunk) load() error {
	infos := p.programGroup.program.plan.Arrays()
	p.starts = resized(p.starts, len(infos))
	for array, a := range p.programGroup.arrays {
		start := &p.starts[array]
		*start = memory.Start{Ranges: start.Ranges[:0], Type: infos[array].Type, Zero: p.programGroup.schedule.Arrays[array].Zero, Name: p.programGroup.names[array]}
		if a.Kind == memory.Unused {
			continue
		}
		job := 0
		for _, s := range p.jobRanges {
			shape := &s.group.checked.Arrays[array]
			start.Ranges = append(start.Ranges, memory.Range{Array: array, Job: job, Count: s.count, Size: shape.Size(), Data: p.request.source(s, array)})
			if a.Kind == memory.Image || a.Kind == memory.SharedImage {
				start.Images = append(start.Images, slices.Repeat([]opencl.ImageDesc{imageDesc(&infos[array], shape.Shape)}, s.count)...)
			}
			job += s.count
		}
	}
	return p.workspace.Load(p.starts, len(p.jobs))
}

// source returns an input's data for a range of jobs, or one array if they share it. It is nil for a buffer.
func (r *Request) source(s jobRange, array int) []byte {
	info := &r.Plan.Arrays()[array]
	if !info.Input {
		return nil
	}
	g := &s.group.checked
	data, size := r.Batches[s.group.batch].Inputs[info.Name].Data, g.Arrays[array].Size()
	switch {
	case size == 0:
		return []byte{}
	case int64(len(data)) == size:
		return data
	default:
		return data[int64(g.First+s.first)*size:][:int64(s.count)*size]
	}
}

// untouched reports whether an array is an input that the host has as it is, and that no step can change.
func (p *chunk) untouched(array int) bool {
	f := p.programGroup
	return f.program.plan.Arrays()[array].Input && !f.schedule.Arrays[array].Written && f.arrays[array].Packed == 0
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

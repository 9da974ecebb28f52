package executor

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"

	"github.com/clfleet/clfleet/gpu/executor/internal/slab"
	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/gpu/opencl"
)

// This file is the slab work for a device with memory of its own. Only packed
// arrays cross the bus; two small kernels spread them, pack them and check guards.
const helperSource = `
// Copies rows of width bytes, in units of 4 bytes or 1. Without src it writes zeros.
kernel void move(global uchar *dst, ulong dst_at, ulong dst_pitch,
                 global const uchar *src, ulong src_at, ulong src_pitch,
                 uint width, uint unit, uint units) {
	uint i = get_global_id(0);
	if (i >= units) return;
	uint row = i / (width / unit), column = i % (width / unit) * unit;
	global uchar *to = dst + dst_at + row * dst_pitch + column;
	ulong from = src_at + row * src_pitch + column;
	if (unit == 4) *(global uint *)to = src ? *(global const uint *)(src + from) : 0;
	else *to = src ? src[from] : 0;
}

// Compares lead bytes before the first array, and gap bytes after each, with the pattern.
kernel void check(global const uchar *slab, ulong first, ulong stride, ulong size,
                  uint lead, uint gap, uint bytes, uint pattern, global uint *damage, uint array) {
	uint i = get_global_id(0);
	if (i >= bytes) return;
	ulong at = i < lead ? first - lead + i : first + (i - lead) / gap * stride + size + (i - lead) % gap;
	if (slab[at] != (uchar)(pattern >> at % 4 * 8)) atomic_or(damage + array, i < lead ? 1 : 2);
}
`

// ownCommand is the size from which an array is moved by a command of its own.
const ownCommand = 256 << 10

type helperKernels struct{ move, check *opencl.Kernel }

func (r *run) helperKernels(p *program) (h helperKernels, err error) {
	built, err := r.keep(p, "helpers", func() (opencl.Source, error) { return opencl.Source{Code: helperSource}, nil })
	if built == nil {
		return h, environmental(fmt.Errorf("building the executor's own kernels: %w", err))
	}
	var errMove, errCheck error
	h.move, errMove = built.Kernel("move")
	h.check, errCheck = built.Kernel("check")
	return h, cmp.Or(errMove, errCheck)
}

func (p *piece) launchHelper(l *lane, what command, k *opencl.Kernel, items int64, args ...opencl.Arg) error {
	local := min(k.MaxWorkGroupSize, 256)
	r := opencl.Global(int(slab.RoundUp(items, int64(local))))
	r.Local[0] = local
	return l.do(what, func(q *opencl.Queue, sync opencl.Sync) error { return q.Launch(k, r, args, sync) })
}

// move is CopyRect for many short rows, on which drivers are slow. A pitch of 0
// repeats one row, and a nil src gives zeros.
func (p *piece) move(l *lane, n *graph.Node, dst, src *opencl.Buffer, r opencl.Rect) error {
	unit := int64(1)
	if (r.Width|r.SrcOffset|r.SrcPitch|r.DstOffset|r.DstPitch)%4 == 0 {
		unit = 4
	}
	units := r.Width / unit * r.Rows
	return p.launchHelper(l, command{node: n, direction: opencl.OnDevice, bytes: r.Width * r.Rows}, p.helpers.move, units,
		dst.Arg(), opencl.Scalar(r.DstOffset), opencl.Scalar(r.DstPitch), src.Arg(), opencl.Scalar(r.SrcOffset), opencl.Scalar(r.SrcPitch),
		opencl.Scalar(uint32(r.Width)), opencl.Scalar(uint32(unit)), opencl.Scalar(uint32(units)))
}

func (p *piece) alloc(size int64) (*opencl.Buffer, error) {
	return p.own(p.acc.AllocDirty(size, opencl.MemOptions{}))
}

func (p *piece) placeOnDevice(array int) (err error) {
	s, l, source := &p.stores[array], p.main(), p.source(array)
	if s.buffer, err = p.alloc(p.slabBytes(p.group, array, p.count, p.separate())); err != nil {
		return err
	}
	before, _ := p.slackOf(p.group, array)
	if s.Lead += before; s.Guarded() {
		lead, _ := s.Guards()
		pattern := slab.PatternFor(array)
		if err := l.fill(nil, s.buffer, pattern[:], s.Lead-lead, s.Bytes()-s.Lead+lead); err != nil {
			return err
		}
	}
	own := int64(len(source)) == s.Size*int64(s.Count)
	var origin *opencl.Buffer // holds source
	switch {
	case s.Size == 0 || source == nil && !p.schedule.Arrays[array].Zero:
		return nil
	case own && s.Dense():
		return l.write(nil, s.buffer, 0, source)
	case p.worthKeeping(array):
		if s.resident, err = p.resident(array, opencl.ImageDesc{}); err != nil {
			return err
		}
		origin = s.resident.buffer
	case source != nil && s.Count > 1 && (!own || s.Size < ownCommand):
		if origin, err = p.alloc(int64(len(source))); err != nil {
			return err
		}
		if err := l.write(nil, origin, 0, source); err != nil {
			return err
		}
	}
	rect := opencl.Rect{Width: s.Size, Rows: int64(s.Count), DstOffset: s.Lead, DstPitch: s.Stride}
	if own {
		rect.SrcPitch = s.Size
	}
	switch {
	case origin != nil:
		return p.copyRows(l, nil, s.buffer, origin, rect)
	case source == nil && s.Count > 1 && s.Size < ownCommand:
		return p.move(l, nil, s.buffer, nil, rect)
	}
	for job := 0; job < s.Count && err == nil; job++ {
		if source != nil {
			err = l.write(nil, s.buffer, s.Offset(job), source[int64(job)*s.Size:][:s.Size])
		} else {
			err = l.fill(nil, s.buffer, []byte{0}, s.Offset(job), s.Size)
		}
	}
	return err
}

// fetchFromDevice reads the arrays of a layout to dst, back to back.
func (p *piece) fetchFromDevice(dst []byte, src *opencl.Buffer, part slab.Layout) error {
	l := p.main()
	if part.Count == 1 || part.Size >= ownCommand {
		for job := range part.Count {
			if err := l.read(src, part.Offset(job), dst[int64(job)*part.Size:][:part.Size]); err != nil {
				return err
			}
		}
		return nil
	}
	packed, err := p.alloc(int64(len(dst)))
	if err != nil {
		return err
	}
	rect := opencl.Rect{Width: part.Size, Rows: int64(part.Count), SrcOffset: part.Lead, SrcPitch: part.Stride, DstPitch: part.Size}
	if err := p.move(l, nil, packed, src, rect); err != nil {
		return err
	}
	return l.read(packed, 0, dst)
}

// checkOnDevice reads the guards of a few large arrays back, and has a kernel
// check those of many small ones. Reads are better where they will do: a kernel,
// however small, waits for another request's to leave the device.
func (p *piece) checkOnDevice() (func(array int) slab.Damage, error) {
	few := func(s *store) bool { return s.Count == 1 || s.Size >= ownCommand }
	flagBytes := 4 * int64(len(p.stores))
	size, places := flagBytes, make([]int64, len(p.stores))
	for array := range p.stores {
		if s := &p.stores[array]; s.guarded() && few(s) {
			places[array], size = size, size+s.Hollow().Bytes()
		}
	}
	host, _, err := p.borrow(size)
	var flags *opencl.Buffer
	l := p.main()
	for array := 0; array < len(p.stores) && err == nil; array++ {
		s := &p.stores[array]
		lead, gap := s.Guards()
		switch {
		case !s.guarded():
		case few(s):
			hollow, to := s.Hollow(), host[places[array]:]
			err = l.read(s.buffer, s.Lead-lead, to[:lead])
			for job := 0; job < s.Count && err == nil; job++ {
				err = l.read(s.buffer, s.Offset(job)+s.Size, to[hollow.Offset(job)+hollow.Size:][:gap])
			}
		default:
			if flags == nil {
				if flags, err = p.alloc(flagBytes); err != nil {
					return nil, err
				}
				err = l.fill(nil, flags, []byte{0}, 0, flagBytes)
			}
			bytes, pattern := lead+gap*int64(s.Count), slab.PatternFor(array)
			err = cmp.Or(err, p.launchHelper(l, command{}, p.helpers.check, bytes, s.buffer.Arg(), opencl.Scalar(s.Lead), opencl.Scalar(s.Stride), opencl.Scalar(s.Size),
				opencl.Scalar(uint32(lead)), opencl.Scalar(uint32(gap)), opencl.Scalar(uint32(bytes)), opencl.Bytes(pattern[:]), flags.Arg(), opencl.Scalar(uint32(array))))
		}
	}
	if flags != nil && err == nil {
		err = l.read(flags, 0, host[:flagBytes])
	}
	return func(array int) slab.Damage {
		switch s := &p.stores[array]; {
		case !s.guarded():
			return 0
		case few(s):
			return s.Hollow().Check(host[places[array]:], slab.PatternFor(array))
		default:
			return slab.Damage(binary.LittleEndian.Uint32(host[4*array:]))
		}
	}, err
}

var channelTypes = map[graph.Type]opencl.ChannelType{
	graph.Char: opencl.ChannelInt8, graph.Short: opencl.ChannelInt16, graph.Int32: opencl.ChannelInt32,
	graph.UChar: opencl.ChannelUint8, graph.UShort: opencl.ChannelUint16, graph.UInt32: opencl.ChannelUint32,
	graph.Unorm8: opencl.ChannelUnorm8, graph.Unorm16: opencl.ChannelUnorm16,
	graph.Half: opencl.ChannelHalf, graph.Float32: opencl.ChannelFloat,
}

// placeImage makes an image, on any device.
func (p *piece) placeImage(array int) (err error) {
	s, info, shape := &p.stores[array], p.program.plan.Arrays()[array], p.Arrays[array].Shape
	desc := opencl.ImageDesc{Width: shape[info.Image-1], Height: shape[info.Image-2], Channels: 1, Type: channelTypes[info.Type]}
	if info.Image == 3 {
		desc.Depth = shape[0]
	}
	if len(shape) > info.Image {
		desc.Channels = shape[info.Image]
	}
	source := p.source(array)
	switch {
	case s.Size == 0:
		return info.Pos.Errorf("the image %s has the shape %v, and OpenCL has no empty images", info.Name, shape)
	case p.uses[array].shared:
		if s.resident, err = p.resident(array, desc); err == nil {
			s.image = s.resident.image
		}
	default:
		if s.image, err = p.acc.NewImage(desc); err == nil {
			err = p.main().writeImage(nil, s.image, source)
		}
	}
	if err == nil || p.fatal(err) != nil || errors.Is(err, opencl.ErrOutOfMemory) {
		return err
	}
	return beyondDevice(fmt.Errorf("%s: the image %s: %w", info.Pos, info.Name, err))
}

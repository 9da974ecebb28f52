package opencl

import (
	"fmt"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
)

// ChannelType is the type of each channel of a pixel.
type ChannelType uint32

// The channel types, with their OpenCL values. Kernels read the Unorm types as floats from 0 to 1.
const (
	ChannelUnorm8  ChannelType = 0x10D2
	ChannelUnorm16 ChannelType = 0x10D3
	ChannelInt8    ChannelType = 0x10D7
	ChannelInt16   ChannelType = 0x10D8
	ChannelInt32   ChannelType = 0x10D9
	ChannelUint8   ChannelType = 0x10DA
	ChannelUint16  ChannelType = 0x10DB
	ChannelUint32  ChannelType = 0x10DC
	ChannelHalf    ChannelType = 0x10DD
	ChannelFloat   ChannelType = 0x10DE
)

var (
	channelSizes = map[ChannelType]int{
		ChannelUnorm8: 1, ChannelInt8: 1, ChannelUint8: 1,
		ChannelUnorm16: 2, ChannelInt16: 2, ChannelUint16: 2, ChannelHalf: 2,
		ChannelInt32: 4, ChannelUint32: 4, ChannelFloat: 4,
	}
	channelOrders = map[int]uint32{1: cl.ChannelR, 2: cl.ChannelRG, 4: cl.ChannelRGBA}
)

// ImageDesc describes an image.
type ImageDesc struct {
	Width, Height int
	Depth         int // 0 for a 2-D image
	Channels      int // 1, 2 or 4
	Type          ChannelType
	Access        Access
}

func (d ImageDesc) region() [3]int { return [3]int{d.Width, d.Height, max(d.Depth, 1)} }

// Size returns the bytes of the image's pixels, tightly packed.
func (d ImageDesc) Size() int64 {
	return int64(d.Width) * int64(d.Height) * int64(max(d.Depth, 1)) * int64(d.Channels*channelSizes[d.Type])
}

func (d ImageDesc) check(device *Info) error {
	limit := device.MaxImage3D
	if d.Depth == 0 {
		limit = [3]int{device.MaxImage2D[0], device.MaxImage2D[1], 1}
	}
	switch {
	case !device.Images:
		return fmt.Errorf("%s has no images", device.ID)
	case channelOrders[d.Channels] == 0:
		return fmt.Errorf("an image has 1, 2 or 4 channels, got %d", d.Channels)
	case channelSizes[d.Type] == 0:
		return fmt.Errorf("unknown channel type %#x", uint32(d.Type))
	}
	for i, n := range d.region() {
		if n < 1 || n > limit[i] || d.Depth < 0 {
			return fmt.Errorf("an image's width, height and depth on %s are 1 to %v, got %v", device.ID, limit, [3]int{d.Width, d.Height, d.Depth})
		}
	}
	return nil
}

// Image is a 2-D or 3-D image. Commands move it whole, with rows tightly packed.
type Image struct {
	memory *Buffer
	desc   ImageDesc
}

// NewImage allocates an image with undefined contents: write or clear it first.
func (a *Accelerator) NewImage(d ImageDesc) (*Image, error) {
	if err := d.check(&a.device.Info); err != nil {
		return nil, err
	}
	if err := a.checkSize(d.Size()); err != nil {
		return nil, err
	}
	format := [2]uint32{channelOrders[d.Channels], uint32(d.Type)}
	desc := [9]uintptr{cl.Image2D, uintptr(d.Width), uintptr(d.Height), uintptr(d.Depth)} // cl_image_desc
	if d.Depth > 0 {
		desc[0] = cl.Image3D
	}
	b := &block{acc: a, size: d.Size()}
	err := a.allocate(b, kindImage, func() (uintptr, error) {
		return a.create(cl.CreateImage, MemOptions{Access: d.Access}.flags(), uintptr(unsafe.Pointer(&format)), uintptr(unsafe.Pointer(&desc)), 0)
	})
	if err != nil {
		return nil, err
	}
	return &Image{memory: newBuffer(b, b.size, false), desc: d}, nil
}

// Desc returns what the image was made with.
func (m *Image) Desc() ImageDesc { return m.desc }

// Arg passes the image to a kernel.
func (m *Image) Arg() Arg { return Arg{class: argImage, buffer: m.memory} }

// Release frees the image once the commands already enqueued are done. A nil image is ignored.
func (m *Image) Release() {
	if m != nil {
		m.memory.Release()
	}
}

// imagePart is some rows of a 2-D image, or some slices of a 3-D one.
type imagePart struct {
	origin, region uintptr
	offset         int64 // among the image's bytes, tightly packed
}

func (c *command) eachImagePart(d ImageDesc, enqueue func(imagePart)) {
	axis := 1
	if d.Depth > 0 {
		axis = 2
	}
	var origin [3]int
	region := d.region()
	layers := int64(region[axis])
	layerSize := d.Size() / layers
	for start, length := range c.parts(layers, layerSize) {
		origin[axis], region[axis] = int(start), int(length)
		enqueue(imagePart{origin: c.triple(0, origin), region: c.triple(1, region), offset: start * layerSize})
	}
}

func (c *command) image(m *Image) uintptr { return c.buffer(m.memory, 0, 0) }

// WriteImage copies data into an image.
func (q *Queue) WriteImage(dst *Image, data []byte, s Sync) error {
	return q.hostImage(cl.EnqueueWriteImage, dst, data, s)
}

// ReadImage fills data from an image.
func (q *Queue) ReadImage(src *Image, data []byte, s Sync) error {
	return q.hostImage(cl.EnqueueReadImage, src, data, s)
}

func (q *Queue) hostImage(f *cl.Func, m *Image, data []byte, s Sync) error {
	c := q.begin(s)
	if int64(len(data)) != m.memory.size {
		c.fail(fmt.Errorf("the image has %d bytes, and the host memory %d", m.memory.size, len(data)))
	}
	image, host := c.image(m), c.hold(data)
	c.eachImagePart(m.desc, func(part imagePart) {
		c.call(f, image, nonBlocking, part.origin, part.region, 0, 0, host+uintptr(part.offset))
	})
	return c.end()
}

// ClearImage sets every channel of every pixel to zero.
func (q *Queue) ClearImage(dst *Image, s Sync) error {
	c := q.begin(s)
	clear(q.pattern[:])
	image := c.image(dst)
	c.eachImagePart(dst.desc, func(part imagePart) {
		c.call(cl.EnqueueFillImage, image, cl.Addr(&q.pattern), part.origin, part.region)
	})
	return c.end()
}

// CopyImage copies between two images of one size and format.
func (q *Queue) CopyImage(dst, src *Image, s Sync) error {
	c := q.begin(s)
	if dst.desc.region() != src.desc.region() {
		c.fail(fmt.Errorf("cannot copy an image of %v pixels to one of %v", src.desc.region(), dst.desc.region()))
	}
	from, to := c.image(src), c.image(dst)
	c.eachImagePart(src.desc, func(part imagePart) {
		c.call(cl.EnqueueCopyImage, from, to, part.origin, part.origin, part.region)
	})
	return c.end()
}

// CopyToImage fills an image from a buffer at a byte offset.
func (q *Queue) CopyToImage(dst *Image, src *Buffer, offset int64, s Sync) error {
	c := q.begin(s)
	from, to := c.buffer(src, offset, dst.memory.size), c.image(dst)
	c.eachImagePart(dst.desc, func(part imagePart) {
		c.call(cl.EnqueueCopyBufferToImage, from, to, uintptr(offset+part.offset), part.origin, part.region)
	})
	return c.end()
}

// CopyFromImage copies an image into a buffer at a byte offset.
func (q *Queue) CopyFromImage(dst *Buffer, offset int64, src *Image, s Sync) error {
	c := q.begin(s)
	from, to := c.image(src), c.buffer(dst, offset, src.memory.size)
	c.eachImagePart(src.desc, func(part imagePart) {
		c.call(cl.EnqueueCopyImageToBuffer, from, to, part.origin, part.region, uintptr(offset+part.offset))
	})
	return c.end()
}

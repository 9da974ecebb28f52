package opencl

import "github.com/clfleet/clfleet/gpu/opencl/internal/cl"

// Addressing is what a sampler reads outside an image.
type Addressing uint8

// The addressing modes, in the order of their OpenCL constants.
const (
	AddressNone Addressing = iota
	AddressClampToEdge
	AddressClamp
	AddressRepeat
	AddressMirroredRepeat
)

// SamplerDesc describes a sampler.
type SamplerDesc struct {
	Normalized bool // coordinates run from 0 to 1
	Addressing Addressing
	Linear     bool // interpolate, rather than take the nearest pixel
}

// Sampler is the value of a sampler_t parameter.
type Sampler struct{ object object }

// NewSampler makes a sampler.
func (a *Accelerator) NewSampler(d SamplerDesc) (*Sampler, error) {
	var normalized, linear uintptr
	if d.Normalized {
		normalized = 1
	}
	if d.Linear {
		linear = 1
	}
	handle, err := a.create(cl.CreateSampler, normalized, cl.AddressNone+uintptr(d.Addressing), cl.FilterNearest+linear)
	if err != nil {
		return nil, err
	}
	s := new(Sampler)
	a.adopt(&s.object, kindSampler, handle, &s.object)
	return s, nil
}

// Arg passes the sampler to a kernel.
func (s *Sampler) Arg() Arg { return Arg{class: argSampler, object: &s.object} }

// Release frees the sampler.
func (s *Sampler) Release() { s.object.free() }

package graph

import "encoding/binary"

// PackedHeader is the bytes before a chunk in an array that is Packed. They have its length, little-endian.
const PackedHeader = 4

// UnpacksTo reports whether a device can unpack elements of this type for an input. Every value must fit that.
func (t Type) UnpacksTo(input Type) bool {
	switch {
	case t.Size() == 0 || t.Size() > 4 || input.Size() > 4:
		return false
	case t == input:
		return true
	case t.IsFloat() || input == Half:
		return false
	}
	return input == Float32 || t.Size() < input.Size() && (input.IsSigned() || !t.IsSigned())
}

// PlaceChunk returns where a chunk of a length goes in the bytes of one Packed array, or nil if it does not fit.
func PlaceChunk(array []byte, length int64) []byte {
	if length > int64(len(array))-PackedHeader {
		return nil
	}
	binary.LittleEndian.PutUint32(array, uint32(length))
	return array[PackedHeader:][:length]
}

// HasPacked reports whether any of the inputs is Packed.
func (b Batch) HasPacked() bool {
	for _, a := range b.Inputs {
		if a.Packed != 0 {
			return true
		}
	}
	return false
}

package arrayfile

import (
	"encoding/binary"
	"slices"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/arrayfile/internal/hdf5index"
)

// hdf5Prefix returns the start of an HDF5 file with one contiguous dataset, which a's elements complete.
// It has a superblock, the root group and the dataset's header, as HDF5 1.8 and later read them.
// Their fields are those of the HDF5 File Format Specification, version 3.
func hdf5Prefix(a graph.Array, name string) []byte {
	const superblockSize = 48
	// No address changes the size of the header that it is in.
	datasetAt := superblockSize + len(hdf5Root(name, 0))
	align := alignmentOf(a)
	dataAt := (datasetAt + len(hdf5DatasetHeader(a, 0)) + align - 1) / align * align

	const version, addressSize, lengthSize, flags, base = 2, 8, 8, 0, 0
	superblock := append([]byte(hdf5index.Signature), version, addressSize, lengthSize, flags)
	superblock = append(superblock, hdf5Numbers(base, hdf5Undefined, int64(dataAt)+a.Size(), superblockSize)...)
	prefix := slices.Concat(withHDF5Checksum(superblock), hdf5Root(name, datasetAt), hdf5DatasetHeader(a, dataAt))
	return append(prefix, make([]byte, dataAt-len(prefix))...)
}

// hdf5Undefined is the address of what a file lacks.
const hdf5Undefined = -1

// hdf5Root returns a group with one link. Its name has at most 255 bytes.
func hdf5Root(name string, datasetAt int) []byte {
	const linkInfo, groupInfo, link = 0x02, 0x0a, 0x06
	return hdf5Object(
		hdf5Message(linkInfo, []byte{0, 0}, hdf5Numbers(hdf5Undefined, hdf5Undefined)), // links are in the header itself
		hdf5Message(groupInfo, []byte{0, 0}),
		hdf5Message(link, []byte{1, 0, byte(len(name))}, []byte(name), hdf5Numbers(int64(datasetAt))),
	)
}

func hdf5DatasetHeader(a graph.Array, dataAt int) []byte {
	const dataspace, datatype, fillValue, layout = 0x01, 0x03, 0x05, 0x08
	const contiguous, allocatedLate, filledIfSet = 1, 2, 2 << 2
	var sizes []int64
	for _, size := range a.Shape {
		sizes = append(sizes, int64(size))
	}
	if a.Size() == 0 {
		dataAt = hdf5Undefined
	}
	scalarOrSimple := byte(min(len(sizes), 1))
	return hdf5Object(
		hdf5Message(dataspace, []byte{2, byte(len(sizes)), 0, scalarOrSimple}, hdf5Numbers(sizes...)),
		hdf5Message(datatype, hdf5NumberType(a.Type.Stored())),
		hdf5Message(fillValue, []byte{3, allocatedLate | filledIfSet}),
		hdf5Message(layout, []byte{3, contiguous}, hdf5Numbers(int64(dataAt), a.Size())),
	)
}

// hdf5NumberType describes a little-endian integer or IEEE float.
func hdf5NumberType(t graph.Type) []byte {
	const integer, float, signed, impliedFirstBit = 0x10, 0x11, 0x08, 0x20
	size, bits := byte(t.Size()), byte(8*t.Size())
	sizes := []byte{size, 0, 0, 0, 0, 0, bits, 0} // then the offset and number of the bits that count
	switch {
	case t.IsFloat():
		exponent := map[byte]byte{16: 5, 32: 8, 64: 11}[bits]
		mantissa := bits - 1 - exponent
		fields := binary.LittleEndian.AppendUint32([]byte{mantissa, exponent, 0, mantissa}, 1<<(exponent-1)-1)
		return slices.Concat([]byte{float, impliedFirstBit, bits - 1, 0}, sizes, fields)
	case t.IsSigned():
		return append([]byte{integer, signed, 0, 0}, sizes...)
	default:
		return append([]byte{integer, 0, 0, 0}, sizes...)
	}
}

// hdf5Object returns an object header of version 2, whose size takes two bytes.
func hdf5Object(messages ...[]byte) []byte {
	all := slices.Concat(messages...)
	start := binary.LittleEndian.AppendUint16([]byte("OHDR\x02\x01"), uint16(len(all)))
	return withHDF5Checksum(append(start, all...))
}

func hdf5Message(kind byte, fields ...[]byte) []byte {
	const flags = 0
	all := slices.Concat(fields...)
	return slices.Concat(binary.LittleEndian.AppendUint16([]byte{kind}, uint16(len(all))), []byte{flags}, all)
}

func hdf5Numbers(numbers ...int64) (b []byte) {
	for _, n := range numbers {
		b = binary.LittleEndian.AppendUint64(b, uint64(n))
	}
	return b
}

func withHDF5Checksum(b []byte) []byte {
	return binary.LittleEndian.AppendUint32(b, hdf5index.Checksum(b))
}

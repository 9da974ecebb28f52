package hdf5index

import (
	"cmp"
	"sort"

	"github.com/clfleet/clfleet/internal/chunks"
)

// keys are those of a node. Each has eight bytes for each axis, at an offset in a record.
type keys struct {
	records      cursor
	count        int64
	size, offset int
}

// search returns the last record whose key is not past one, or -1, and whether it has that key.
func (k keys) search(key []int) (nth int64, found bool) {
	compare := func(nth int) int {
		c := k.records.from(nth*k.size + k.offset)
		for _, wanted := range key {
			if order := cmp.Compare(c.number(8), int64(wanted)); order != 0 {
				return order
			}
		}
		return 0
	}
	last := sort.Search(int(k.count), func(nth int) bool { return compare(nth) > 0 }) - 1
	return int64(last), last >= 0 && compare(last) == 0
}

// inOldTree searches a B-tree of version 1. Its records are a size, a filter mask, a corner, and the address of a node or chunk.
func (x *Index) inOldTree(index []int) (unwritten chunks.Location) {
	corner := make([]int, 0, 32)
	for axis, size := range x.Chunk {
		corner = append(corner, index[axis]*size)
	}
	keySize, headerSize := 8+8*(len(corner)+1), int64(8+2*x.addressSize)
	for address, above := x.address, int64(256); ; {
		header := x.read(address, headerSize)
		level, count := header.from(5).number(1), header.from(6).number(2)
		if !header.startsWith("TREE\x01") || level >= above {
			x.fail(errDamaged)
			return unwritten
		}
		k := keys{count: count, size: keySize + x.addressSize, offset: 8}
		k.records = x.readChecked(address+headerSize, count*int64(k.size), func(c cursor) bool { return x.hasCorners(c, k.size) })
		nth, found := k.search(corner)
		if nth < 0 || level == 0 && !found {
			return unwritten
		}
		record := k.records.item(nth, k.size)
		address, above = x.readAddress(record.from(keySize)), level
		if level == 0 {
			return chunks.Location{Offset: address, Size: record.number(4), Skipped: uint32(record.number(4))}
		}
	}
}

// hasCorners reports whether keys are corners of chunks, in order. Such a node has no checksum, and a damaged key would hide its chunk.
func (x *Index) hasCorners(records cursor, size int) bool {
	for before := cursor(nil); len(records) > 0; {
		record, order := records.take(size), 0
		for axis, chunk := range x.Chunk {
			start := record.from(8 + 8*axis).number(8)
			if start < 0 || start%int64(chunk) != 0 || x.MaxShape[axis] >= 0 && start > int64(x.MaxShape[axis]) {
				return false
			}
			order = cmp.Or(order, cmp.Compare(start, before.from(8+8*axis).number(8)))
		}
		if before = record; order <= 0 {
			return false
		}
	}
	return true
}

// inTree searches a B-tree of version 2. Its records are an entry and an index. Those of an inner node lie between its children's.
func (x *Index) inTree(index []int) (unwritten chunks.Location) {
	const frame, maxDepth = 10, 32
	header := x.block("BTHD", x.address, 12+x.addressSize+x.lengthSize)
	nodeSize, recordSize, depth := header.number(4), header.number(2), header.number(2)
	header.take(2)
	address, count := x.readAddress(&header), header.number(2)
	if recordSize <= int64(8*len(index)) || depth > maxDepth {
		x.fail(errDamaged)
		return unwritten
	}
	// A pointer to a child has its address, its number of records and, unless it is a leaf, that of all
	// below it. Each number has as many bytes as it may need.
	var pointerSizes [maxDepth + 1]int
	below := (nodeSize - frame) / recordSize
	countSize, belowSize := log2(below)/8+1, 0
	for level := int64(1); level <= depth; level++ {
		pointerSizes[level] = x.addressSize + countSize + belowSize
		most := (nodeSize - frame - int64(pointerSizes[level])) / (recordSize + int64(pointerSizes[level]))
		below = (most+1)*below + most
		belowSize = log2(below)/8 + 1
	}
	for ; depth >= 0 && address != undefined; depth-- {
		signature := "BTIN"
		if depth == 0 {
			signature = "BTLF"
		}
		k := keys{count: count, size: int(recordSize), offset: int(recordSize) - 8*len(index)}
		node := x.block(signature, address, int(count)*k.size+int(count+1)*pointerSizes[depth])
		k.records = node.take(int(count) * k.size)
		nth, found := k.search(index)
		if found {
			return x.entry(k.records.from(int(nth) * k.size).take(k.offset))
		}
		pointer := node.item(nth+1, pointerSizes[depth])
		address, count = x.readAddress(&pointer), pointer.number(countSize)
	}
	return unwritten
}

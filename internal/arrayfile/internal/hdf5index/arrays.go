package hdf5index

import (
	"math/bits"

	"github.com/clfleet/clfleet/internal/chunks"
)

// log2 rounds down, and gives 0 for 0.
func log2(n int64) int { return bits.Len64(uint64(n)|1) - 1 }

// A dataBlock is entries side by side. With more than a page holds, they follow the block in pages.
type dataBlock struct {
	signature        string
	address          int64
	fieldsSize       int // of what comes before the entries
	entries, perPage int64
	entrySize        int
}

func (b dataBlock) pages() int64 {
	if b.entries <= b.perPage {
		return 0
	}
	return (b.entries + b.perPage - 1) / b.perPage
}

// inDataBlock reads an entry whose page, if it is in one, has been written.
func (x *Index) inDataBlock(b dataBlock, nth int64) chunks.Location {
	const frame = 10 // a signature, version, type and checksum
	if b.pages() == 0 {
		c := x.block(b.signature, b.address, b.fieldsSize+int(b.entries)*b.entrySize)
		return x.entry(c.from(b.fieldsSize).item(nth, b.entrySize))
	}
	page := nth / b.perPage
	address := b.address + frame + int64(b.fieldsSize) + page*(b.perPage*int64(b.entrySize)+4)
	c := x.block("", address, int(min(b.perPage, b.entries-page*b.perPage))*b.entrySize)
	return x.entry(c.item(nth%b.perPage, b.entrySize))
}

func (x *Index) inFixedArray(index []int) (unwritten chunks.Location) {
	header, nth := x.block("FAHD", x.address, 2+x.lengthSize+x.addressSize), x.numberOf(index)
	b := dataBlock{signature: "FADB"}
	entrySize, pageBits := header.number(1), header.number(1)
	b.entries, b.address = header.number(x.lengthSize), x.readAddress(&header)
	if pageBits < 0 || pageBits > 32 || nth < 0 || nth >= b.entries {
		x.fail(errDamaged)
	}
	if x.err != nil || b.address == undefined {
		return unwritten
	}
	b.entrySize, b.perPage = int(entrySize), 1<<pageBits
	b.fieldsSize = x.addressSize + int(b.pages()+7)/8
	if b.pages() > 0 && !x.block(b.signature, b.address, b.fieldsSize).from(x.addressSize).hasBit(nth/b.perPage) {
		return unwritten
	}
	return x.inDataBlock(b, nth)
}

// An extensible array has its first entries in its index block, and the others in ever larger data blocks.
// Those form groups, each with twice the entries of the one before. The index block has the addresses
// of the first groups' data blocks, and then that of a secondary block for each later group.
func (x *Index) inExtensibleArray(index []int) (unwritten chunks.Location) {
	header, nth := x.block("EAHD", x.address, 6+6*x.lengthSize+x.addressSize), x.numberOf(index)
	entrySize, countBits, inIndexBlock := int(header.number(1)), int(header.number(1)), header.number(1)
	leastEntries, leastBlocks, pageBits := header.number(1), header.number(1), header.number(1)
	used, address := header.from(4*x.lengthSize).number(x.lengthSize), x.readAddress(header.from(6*x.lengthSize))
	if leastEntries < 1 || leastBlocks < 1 || pageBits > 32 || nth < 0 {
		x.fail(errDamaged)
	}
	if x.err != nil || address == undefined || nth >= used {
		return unwritten
	}
	groups, directGroups, directBlocks := 1+countBits-log2(leastEntries), 2*log2(leastBlocks), 2*int(leastBlocks-1)
	c := x.block("EAIB", address, x.addressSize+int(inIndexBlock)*entrySize+(directBlocks+groups-directGroups)*x.addressSize)
	c.take(x.addressSize)
	if entries := c.take(int(inIndexBlock) * entrySize); nth < inIndexBlock {
		return x.entry(entries.item(nth, entrySize))
	}

	group := log2((nth-inIndexBlock)/leastEntries + 1)
	nth -= inIndexBlock + (1<<group-1)*leastEntries
	b := dataBlock{"EADB", 0, x.addressSize + (countBits+7)/8, leastEntries << ((group + 1) / 2), 1 << pageBits, entrySize}
	block, nth := nth/b.entries, nth%b.entries
	if group < directGroups {
		for earlier := range group {
			block += 1 << (earlier / 2)
		}
	} else {
		if address = x.readAddress(c.from((directBlocks + group - directGroups) * x.addressSize)); address == undefined {
			return unwritten
		}
		blocks := 1 << (group / 2)
		bitmapSize := blocks * (int(b.pages()+7) / 8)
		c = x.block("EASB", address, b.fieldsSize+bitmapSize+blocks*x.addressSize)
		c.take(b.fieldsSize)
		if written := c.take(bitmapSize); b.pages() > 0 && !written.hasBit(block*b.pages()+nth/b.perPage) {
			return unwritten
		}
	}
	if b.address = x.readAddress(c.from(int(block) * x.addressSize)); b.address == undefined {
		return unwritten
	}
	return x.inDataBlock(b, nth)
}

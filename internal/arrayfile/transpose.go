package arrayfile

import (
	"errors"
	"io"
	"os"
	"runtime"
	"slices"
	"sync"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/threshold"
)

// transpose copies the Fortran-order array in r to w in C order. One that is
// larger than budget goes block by block through a temporary file: blocks are
// about square, so both reads and writes are long whatever the shape.
func transpose(w io.Writer, r io.Reader, shape []int, itemSize, budget int) (err error) {
	size, _ := product(shape, itemSize)
	block := blockShape(shape, budget/itemSize)
	blockSize, _ := product(block, itemSize)
	if blockSize == size {
		in, out := make([]byte, size), make([]byte, size)
		if _, err := io.ReadFull(r, in); err != nil {
			return err
		}
		turn(out, in, shape, itemSize)
		_, err := w.Write(out)
		return err
	}

	scratch, err := os.CreateTemp("", "clfleet-transpose-")
	if err != nil {
		return err
	}
	// Unix keeps a removed file until it is closed, so a kill leaves nothing.
	if os.Remove(scratch.Name()) != nil {
		defer func() { err = errors.Join(err, os.Remove(scratch.Name())) }()
	}
	defer func() { err = errors.Join(err, scratch.Close()) }()

	// The first half of the scratch file is the result. Data that cannot be
	// read out of order, as in a zip archive, is first copied to the second.
	src, seekable := r.(io.ReaderAt)
	if !seekable {
		if _, err := io.CopyN(io.NewOffsetWriter(scratch, size), r, size); err != nil {
			return err
		}
		src = io.NewSectionReader(scratch, size, size)
	}

	if err := turnBlocks(scratch, src, shape, block, itemSize); err != nil {
		return err
	}
	_, err = io.Copy(w, io.NewSectionReader(scratch, 0, size))
	return err
}

// turnBlocks is turn for arrays in files, with all cores.
func turnBlocks(dst io.WriterAt, src io.ReaderAt, shape, block []int, itemSize int) error {
	blockSize, _ := product(block, itemSize)
	buffers := sync.Pool{New: func() any { return new(make([]byte, 2*blockSize)) }}
	cores := panics.NewGroup()
	cores.SetLimit(runtime.GOMAXPROCS(0))
	for corner := range indexes(shape, block) {
		b := boxAt(corner, block, shape)
		cores.Go(func() error {
			buffer := buffers.Get().(*[]byte)
			defer buffers.Put(buffer)
			in, out := (*buffer)[:blockSize], (*buffer)[blockSize:]
			if err := eachRun(src.ReadAt, in, reversed(shape), reversed(b.corner), reversed(b.extent), itemSize); err != nil {
				return err
			}
			turn(out, in, b.extent, itemSize)
			return eachRun(dst.WriteAt, out, shape, b.corner, b.extent, itemSize)
		})
	}
	return cores.Wait()
}

// blockShape grows a block from the first and the last axis in turn, up to items.
func blockShape(shape []int, items int) []int {
	block := slices.Repeat([]int{1}, len(shape))
	front, back := 0, len(shape)-1
	for turn, n := 0, 1; front <= back; turn++ {
		axis := front
		if turn%2 == 1 {
			axis = back
		}
		grown := min(2*block[axis], shape[axis])
		n = n / block[axis] * grown
		if n > items {
			break
		}
		block[axis] = grown
		if block[front] == shape[front] {
			front++
		} else if block[back] == shape[back] {
			back--
		}
	}
	return block
}

// eachRun moves a block between buf and a C-order file, one contiguous run at a time.
func eachRun(move func([]byte, int64) (int, error), buf []byte, shape, corner, extent []int, itemSize int) error {
	step := slices.Repeat([]int{1}, len(shape))
	run := itemSize
	for axis := len(shape) - 1; axis >= 0; axis-- {
		step[axis] = extent[axis]
		run *= extent[axis]
		if extent[axis] < shape[axis] {
			break
		}
	}
	for index := range indexes(extent, step) {
		offset := ravel(corner, shape) + ravel(index, shape)
		if _, err := move(buf[:run], offset*int64(itemSize)); err != nil {
			return err
		}
		buf = buf[run:]
	}
	return nil
}

// turn rewrites a Fortran-order array in C order.
func turn(dst, src []byte, shape []int, itemSize int) {
	last := len(shape) - 1
	rowStride, _ := product(shape[1:], itemSize)
	columnStride, _ := product(shape[:last], itemSize)
	// Each index of the middle axes holds a matrix of the first and last ones.
	// It is turned in blocks that stay in the cache.
	step := slices.Repeat([]int{1}, len(shape))
	step[0], step[last] = threshold.TransposeElements, threshold.TransposeElements
	for index := range indexes(shape, step) {
		to, from := 0, 0
		for axis := range shape {
			to = to*shape[axis] + index[axis]
			from = from*shape[last-axis] + index[last-axis]
		}
		rows, columns := min(threshold.TransposeElements, shape[0]-index[0]), min(threshold.TransposeElements, shape[last]-index[last])
		for row := range rows {
			d, s := to*itemSize+row*int(rowStride), (from+row)*itemSize
			for range columns {
				copy(dst[d:d+itemSize], src[s:])
				d, s = d+itemSize, s+int(columnStride)
			}
		}
	}
}

func reversed(s []int) []int {
	s = slices.Clone(s)
	slices.Reverse(s)
	return s
}

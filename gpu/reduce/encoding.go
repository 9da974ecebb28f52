package reduce

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"slices"

	"github.com/clfleet/clfleet/internal/inorder"
	"github.com/clfleet/clfleet/internal/panics"
)

// A stored Partial is the byte pagedMark, its packed pages, a list of those, and that list's length in
// four bytes. The list is signed varints. For each total it has the flag for mixed shapes, the jobs,
// the rank, the shape and the number of pages, and then each page's kind, index and size.

// ErrMalformed is the error of a stored Partial that is damaged.
var ErrMalformed = errors.New("the partial result of a reduction is malformed")

const (
	pagedMark   = 4 // formats 1 to 3 start with 0 or 2
	lengthBytes = 4
	maxRank     = 32
	maxJobs     = 1 << 60
)

// Store writes the Partial, a few pages at a time.
func (p *Partial) Store(w io.Writer) error {
	if _, err := w.Write([]byte{pagedMark}); err != nil {
		return err
	}
	pages := p.pages()
	sizes, parts := make([]int, len(pages)), inorder.New(w, cores())
	for i, page := range pages {
		parts.Go(func(w io.Writer) error {
			buffer := spareBytes.Get().(*[]byte)
			defer spareBytes.Put(buffer)
			data, err := page.total.joined(page.key, buffer)
			if err != nil {
				return err
			}
			sizes[i], err = w.Write(data)
			return err
		})
	}
	if err := parts.Wait(); err != nil {
		return err
	}
	_, err := w.Write(p.list(sizes))
	return err
}

// Packed returns what Store writes, in parts that are the Partial's own memory.
func (p *Partial) Packed() ([][]byte, error) {
	parts, err := p.load()
	if err != nil {
		return nil, err
	}
	sizes := make([]int, len(parts))
	for i := range parts {
		sizes[i] = len(parts[i])
	}
	return slices.Concat([][]byte{{pagedMark}}, parts, [][]byte{p.list(sizes)}), nil
}

type totalPage struct {
	total *total
	key   pageKey
}

// pages packs them all, and lists them as they are stored.
func (p *Partial) pages() (all []totalPage) {
	for _, t := range p.totals {
		t.packOpen()
		for _, key := range t.keys() {
			all = append(all, totalPage{t, key})
		}
	}
	return all
}

// list ends a stored Partial whose pages have these sizes.
func (p *Partial) list(sizes []int) (list []byte) {
	for _, t := range p.totals {
		var mixed int64
		if t.mixed {
			mixed = 1
		}
		list = appendNumbers(list, mixed, t.jobs, int64(len(t.shape)))
		for _, size := range t.shape {
			list = appendNumbers(list, int64(size))
		}
		list = appendNumbers(list, int64(len(t.pieces)))
		for _, key := range t.keys() {
			list, sizes = appendNumbers(list, int64(key.kind), key.index, int64(sizes[0])), sizes[1:]
		}
	}
	return binary.LittleEndian.AppendUint32(list, uint32(len(list)))
}

// load makes each page one piece in memory, and returns those.
func (p *Partial) load() ([][]byte, error) {
	pages := p.pages()
	loaded := make([][]byte, len(pages))
	if err := panics.Each(len(pages), cores(), func(i int) (err error) {
		loaded[i], err = pages[i].total.inMemory(pages[i].key)
		return err
	}); err != nil {
		return nil, err
	}
	for i, page := range pages {
		page.total.pieces[page.key] = []piece{{data: loaded[i]}}
	}
	return loaded, nil
}

// joined returns a page's pieces as one, which may be in the buffer.
func (t *total) joined(key pageKey, buffer *[]byte) ([]byte, error) {
	if pieces := t.pieces[key]; len(pieces) == 1 {
		return pieces[0].bytes(buffer)
	}
	p, err := t.read(key)
	if err != nil {
		return nil, err
	}
	defer p.release()
	*buffer = p.appendPacked((*buffer)[:0], key.kind)
	return *buffer, nil
}

// Attach adds the jobs of a stored Partial, but leaves its pages where they are. It must
// stay readable for as long as p is used. After an error it has added nothing.
func (p *Partial) Attach(stored *io.SectionReader) error {
	other := p.Empty()
	if err := other.readList(stored); err != nil {
		return err
	}
	p.Absorb(other)
	return nil
}

// Merge is Attach for a stored Partial that is read whole, and may go away afterwards.
func (p *Partial) Merge(stored *io.SectionReader) error {
	other := p.Empty()
	if err := other.readList(stored); err != nil {
		return err
	}
	other.Absorb(p)
	if _, err := other.load(); err != nil {
		return err
	}
	p.totals = other.totals
	return nil
}

// inMemory returns a page's pieces as one, in memory of its own.
func (t *total) inMemory(key pageKey) ([]byte, error) {
	pieces := t.pieces[key]
	if len(pieces) == 1 {
		return pieces[0].bytes(new([]byte))
	}
	buffer := spareBytes.Get().(*[]byte)
	defer spareBytes.Put(buffer)
	data, err := t.joined(key, buffer)
	return bytes.Clone(data), err
}

// readList gives an empty Partial the pieces of a stored one.
func (p *Partial) readList(stored *io.SectionReader) error {
	read := func(offset, size int64) ([]byte, error) {
		if offset < 0 || size < 1 || size > stored.Size()-offset {
			return nil, ErrMalformed
		}
		return piece{stored: io.NewSectionReader(stored, offset, size)}.bytes(new([]byte))
	}
	mark, err := read(0, 1)
	if err != nil {
		return err
	}
	if mark[0] != pagedMark {
		data, err := read(0, stored.Size())
		if err != nil {
			return err
		}
		return p.readFormat3(data)
	}
	length, err := read(stored.Size()-lengthBytes, lengthBytes)
	if err != nil {
		return err
	}
	listSize := int64(binary.LittleEndian.Uint32(length))
	offset, end := int64(1), stored.Size()-lengthBytes-listSize
	list, err := read(end, listSize)
	if err != nil {
		return err
	}
	d := decoder{data: list}
	for _, t := range p.totals {
		mixed := d.number(0, 1) == 1
		t.jobs = d.number(0, maxJobs)
		t.mixed = !t.admit(d.shape()) || mixed
		for left := d.number(0, int64(len(list))); left > 0 && !d.failed; left-- {
			key := pageKey{Kind(d.number(0, int64(kinds-1))), d.number(0, MaxElements/pageElements)}
			size := d.number(wordBytes, end-offset)
			t.pieces[key] = append(t.pieces[key], piece{stored: io.NewSectionReader(stored, offset, size)})
			offset += size
		}
		if t.jobs == 0 {
			t.shape = nil
		}
	}
	if d.failed || len(d.data) > 0 || offset != end {
		return ErrMalformed
	}
	return nil
}

func appendNumbers(data []byte, numbers ...int64) []byte {
	for _, v := range numbers {
		data = binary.AppendVarint(data, v)
	}
	return data
}

// A decoder gives the least that is allowed once it has failed.
type decoder struct {
	data   []byte
	failed bool
}

func (d *decoder) number(least, most int64) int64 {
	v, size := binary.Varint(d.data)
	if d.failed || size <= 0 || v < least || v > most {
		d.failed = true
		return least
	}
	d.data = d.data[size:]
	return v
}

func (d *decoder) shape() []int {
	shape := make([]int, d.number(0, maxRank))
	for i := range shape {
		shape[i] = int(d.number(0, maxJobs))
	}
	return shape
}

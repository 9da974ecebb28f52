package graph

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"hash"
	"slices"
	"strconv"
)

// Hash returns the SHA-256, in hex, of the graph's name and content.
func (g *Graph) Hash() string {
	d := &digest{hash: sha256.New()}
	d.ints(g.Version, len(g.Sources), len(g.Headers), len(g.Params), len(g.Inputs), len(g.Buffers))
	d.strings(g.Name, g.File)
	for _, s := range g.files() {
		d.strings(s.Name, s.Text)
		d.ints(s.Line, len(s.Includes))
		for _, include := range s.Includes {
			d.strings(include.Name, strconv.FormatBool(include.Computed))
			d.ints(include.Header)
		}
	}
	for _, decl := range slices.Concat(g.Params, g.Inputs, g.Buffers) {
		d.texts(decl.Name, decl.Value)
	}
	d.texts(g.Options)
	d.texts(g.Require...)
	d.texts(g.Outputs...)
	d.steps(g.Steps)
	d.strings(g.Needs...) // without their number, as in graphs that have none
	for _, decl := range g.Tiles {
		d.ints(-1) // which no text's length is
		d.texts(decl.Name, decl.Value)
	}
	return d.sum()
}

// A digest hashes each string and list after its length, so that no two
// sequences give the same bytes.
type digest struct {
	hash    hash.Hash
	scratch []byte
}

func (d *digest) sum() string { return hex.EncodeToString(d.hash.Sum(nil)) }

func (d *digest) ints(values ...int) {
	for _, v := range values {
		d.scratch = binary.AppendVarint(d.scratch[:0], int64(v))
		d.hash.Write(d.scratch)
	}
}

func (d *digest) strings(values ...string) {
	for _, s := range values {
		d.ints(len(s))
		d.scratch = append(d.scratch[:0], s...)
		d.hash.Write(d.scratch)
	}
}

func (d *digest) texts(texts ...Text) {
	d.ints(len(texts))
	for _, t := range texts {
		d.strings(t.Text)
		d.ints(t.Line, t.Col)
	}
}

func (d *digest) steps(steps []Step) {
	d.ints(len(steps))
	for _, s := range steps {
		d.ints(int(s.Kind))
		d.texts(s.Text, s.ID, s.Global, s.Local, s.Offset, s.Until)
		if s.If != (Text{}) { // so that other graphs keep their hashes
			d.ints(-1)
			d.texts(s.If)
		}
		d.texts(s.After...)
		d.steps(s.Steps)
	}
}

// files lists the sources and then the headers.
func (g *Graph) files() []Source { return slices.Concat(g.Sources, g.Headers) }

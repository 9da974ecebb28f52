package serve

import (
	"bytes"
	"fmt"
	"strings"

	"github.com/clfleet/clfleet/sweep"
)

var modes = map[string]sweep.Mode{"set": sweep.Set, "each": sweep.Each, "grid": sweep.Grid, "rows": sweep.Rows}

// assignments returns the order's values as a command line would have them.
func (r *request) assignments() (all []sweep.Assignment, err error) {
	table := sweep.Assignment{Mode: sweep.Rows, Text: "each"}
	for _, v := range r.order.Values {
		held, err := r.held(v)
		switch mode := modes[v.Mode]; {
		case err != nil:
			return nil, err
		case mode != sweep.Rows:
			all = append(all, sweep.Assignment{Mode: mode, Text: v.Name, Held: []sweep.Held{held}})
		case v.Name == "" && v.Text != nil:
			all = append(all, sweep.Assignment{Mode: mode, Text: held.Text})
		default:
			table.Held = append(table.Held, held)
		}
	}
	if table.Held != nil {
		all = append([]sweep.Assignment{table}, all...)
	}
	return all, nil
}

func (r *request) held(v value) (sweep.Held, error) {
	held := sweep.Held{Name: v.Name, Text: string(v.Text)}
	if len(v.Cells) > 0 {
		held.Cells = strings.Split(string(v.Cells[:len(v.Cells)-1]), "\x00")
	}
	if v.Array != nil {
		own, err := r.array(*v.Array)
		held.Array = &own
		return held, err
	}
	for _, a := range v.Arrays {
		own, err := r.array(a)
		if err != nil {
			return held, err
		}
		held.Arrays = append(held.Arrays, own)
	}
	return held, nil
}

func (r *request) array(a array) (sweep.Array, error) {
	own := sweep.Array{Descr: a.Descr, Shape: a.Shape, Chunk: a.Chunk}
	from := r.body
	switch {
	case a.Pull != 0:
		own.Read = func(first, count int64) (sweep.Items, func(), error) { return r.pull(a, first, count) }
		if !r.order.Taken { // else the caller may write to the file while workers read it in place
			own.File, own.Key = string(a.File), string(a.Key)
		}
		return own, nil
	case a.Memory != 0:
		from = r.memories[a.Memory].bytes()
	}
	if a.Offset < 0 || a.Size < 0 || a.Size > int64(len(from))-a.Offset {
		return own, fmt.Errorf("%w: an array lies outside its memory", errFrame)
	}
	own.Data = from[a.Offset:][:a.Size]
	return own, nil
}

// pull has Python copy some items of an array's first axis: into shared memory where
// there is any and they have the array's type, and else into its answer, after a line with their type.
func (r *request) pull(a array, first, count int64) (_ sweep.Items, release func(), err error) {
	size := a.Size
	if len(a.Shape) > 0 {
		size = a.Size / int64(max(a.Shape[0], 1)) * count
	}
	question := reply{Op: "pull", Pull: a.Pull, First: first, Count: count}
	release = func() {}
	block := r.server.pullPool.take(size)
	if block != nil {
		question.Memory, release = mappedOf(block), func() { r.server.pullPool.giveBack(block) }
	}
	answer, err := r.ask(question)
	switch {
	case block != nil && err != nil:
		block.Release() // Python may still be writing to it
		return sweep.Items{}, nil, err
	case block != nil && len(answer) == 0:
		return sweep.Items{Descr: a.Descr, Data: block.Bytes()[:size]}, release, nil
	}
	descr, data, _ := bytes.Cut(answer, []byte("\n"))
	return sweep.Items{Descr: string(descr), Data: data}, release, err
}

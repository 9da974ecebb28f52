package arrayfile

import (
	"bytes"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

// However an array is cut into items, they are what WriteTo writes.
func FuzzHold(f *testing.F) {
	f.Add("'>i2'", 3, 2, uint8(graph.Float32), []byte("abcdefghijkl"))
	f.Add("'<c8'", 2, 1, uint8(graph.Double), make([]byte, 16))
	f.Add("[('a', '>u2'), ('', '|V2')]", 1, 2, uint8(graph.Record), []byte("abcdefgh"))
	f.Add("'<f4'", -1, 0, uint8(graph.UChar), []byte{})
	f.Fuzz(func(t *testing.T, descr string, rows, columns int, kind uint8, data []byte) {
		in := Input{Name: "x", Type: graph.Type(kind), Rank: 2, Last: 2}
		if in.Type < graph.Char || in.Type > graph.Record || rows > 1<<16 {
			return
		}
		held, err := Hold("x", Held{Descr: descr, Shape: []int{rows, columns}, Data: data}, in)
		if err != nil {
			return
		}
		var whole, items bytes.Buffer
		if _, err := held.WriteTo(&whole); err != nil {
			return
		}
		for row := range held.Items() {
			item, release, err := held.ReadItems(row, 1)
			must.Succeed(t, err)
			items.Write(item)
			release()
		}
		if int64(whole.Len()) != held.Array().Size() || !bytes.Equal(whole.Bytes(), items.Bytes()) {
			t.Errorf("%v has the bytes %x, and its items %x", held.Array(), whole.Bytes(), items.Bytes())
		}
	})
}

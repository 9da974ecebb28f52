package results

import (
	"bytes"
	"context"
	"encoding/csv"
	"io"
	"math"
	"runtime"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/inorder"
)

// writeCSV makes the table's text on all cores.
func (t *tableBuilder) writeCSV(ctx context.Context, out io.Writer) error {
	if err := csv.NewWriter(out).WriteAll([][]string{t.names()}); err != nil {
		return err
	}
	parts := inorder.New(out, runtime.GOMAXPROCS(0)+1)
	for _, blocks := range t.rows.portions() {
		write := func(w io.Writer) error { return t.writeRows(ctx, w, blocks) }
		if !parts.Go(func(w io.Writer) error { return buffered(w, write) }) {
			break
		}
	}
	return parts.Wait()
}

func (t *tableBuilder) writeRows(ctx context.Context, out io.Writer, blocks []catalog.Block) error {
	var given bytes.Buffer // the start of a line, which a job's rows share
	quoter := csv.NewWriter(&given)
	texts := make([]string, len(t.given))
	var line []byte
	return t.eachRow(ctx, blocks, func(r *row) error {
		if r.first {
			for i, c := range r.given {
				texts[i] = c.format(t.given[i].kind)
			}
			given.Reset()
			_ = quoter.Write(texts) // to memory
			quoter.Flush()
		}
		line = append(line[:0], given.Bytes()[:given.Len()-len("\n")]...)
		for i, element := range r.results {
			line = append(line, ',')
			if element != nil {
				line = appendNumber(line, t.results[i].kind, element)
			}
		}
		line = append(line, '\n')
		_, err := out.Write(line)
		return err
	})
}

// format writes a cell so that no spreadsheet takes it for a formula.
func (c cell) format(kind cellKind) string {
	switch {
	case kind == number:
		return c.value.String()
	case kind == carried:
		return asText(c.text)
	case kind == fileName && isFormula(c.text):
		return "./" + c.text
	}
	return c.text
}

// asText keeps a spreadsheet from taking a cell for a formula. A signed number is none.
func asText(cell string) string {
	if cell == "" || !strings.ContainsAny(cell[:1], "=+-@\t\r") || len(cell) == 1 {
		return cell
	}
	if _, err := strconv.ParseFloat(strings.Replace(cell, ",", ".", 1), 64); err == nil {
		return cell
	}
	return "'" + cell
}

// appendNumber writes the shortest text that reads back as the element, in the element's own type.
func appendNumber(text []byte, t graph.Type, element []byte) []byte {
	v := t.Get(element)
	switch {
	case v.Kind == graph.KindInt:
		return strconv.AppendInt(text, int64(v.Bits), 10)
	case v.Kind == graph.KindUint:
		return strconv.AppendUint(text, v.Bits, 10)
	case math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0):
		return append(text, v.String()...)
	}
	start := len(text)
	text = strconv.AppendFloat(text, v.Float(), 'g', -1, 8*max(4, t.Size()))
	if !bytes.ContainsAny(text[start:], ".e") {
		text = append(text, ".0"...) // or the column would be read as integers
	}
	return text
}

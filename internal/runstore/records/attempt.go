package records

import (
	"context"
	"fmt"
	"io"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/clfleet/clfleet/internal/runstore/files"
)

// A Block is one output of consecutive jobs.
type Block struct {
	Count, Each int64 // arrays, and the bytes of one
	// Gap is left before an array that has a file to itself, for that file's header.
	Gap int64
	// Write writes n of the block's bytes from an offset on. It may be asked for them again.
	Write func(w io.Writer, offset, n int64) error
}

// LeastOwnFile is the smallest array that a run in place writes to a file of its own.
const LeastOwnFile = 1 << 20

// A piece is consecutive results that are stored together.
type piece struct {
	size, gap int64
	fills     []Fill
}

func (p piece) fill(w io.Writer) error {
	for _, fill := range p.fills {
		if err := fill(w); err != nil {
			return err
		}
	}
	return nil
}

// piecesOf keeps results together, except in place. There each large array or
// block lies alone, so that it can become an output file or a part of one.
func piecesOf(blocks []Block, inPlace bool) (pieces []piece) {
	joinable := false
	add := func(b Block, offset, n, gap int64, alone bool) {
		if alone || !joinable {
			pieces = append(pieces, piece{gap: gap})
		}
		last := &pieces[len(pieces)-1]
		last.size += n
		last.fills = append(last.fills, func(w io.Writer) error { return b.Write(w, offset, n) })
		joinable = !alone
	}
	for _, b := range blocks {
		if !inPlace || b.Each < LeastOwnFile {
			add(b, 0, b.Count*b.Each, 0, inPlace && b.Count*b.Each >= LeastSpooled)
			continue
		}
		for i := range b.Count {
			add(b, i*b.Each, b.Each, b.Gap, true)
		}
	}
	return pieces
}

// resultPrefix starts the name of each file of results. The name of its body follows, and a dot.
const resultPrefix = "out-"

// BodyOfResult returns the name of the body that a file of results was written for.
func BodyOfResult(file string) (name string, ok bool) {
	file, ok = strings.CutPrefix(file, resultPrefix)
	name, _, _ = strings.Cut(file, ".")
	return name, ok
}

// UploadResults makes the body of an outcome, under a name of this attempt's own.
// What is large goes to the first that takes it of the run's output folder, the spool and the broker.
func (s *Streams) UploadResults(ctx context.Context, key Key, reach *files.Reach, folder files.Results, blocks []Block) (Body, error) {
	name, pieces := randomToken(), piecesOf(blocks, folder.Folder != "")
	bodies := make([]Body, len(pieces))
	upload := func(i int) (err error) {
		p, file := pieces[i], fmt.Sprintf("%s%s.%d", resultPrefix, name, i)
		paths := []string{s.Spool(key).Path(string(key), file)}
		if folder.Folder != "" {
			paths = []string{folder.Path(file), paths[0]}
		}
		for j := 0; j < len(paths) && p.size >= LeastSpooled; j++ {
			if file, err := reach.Create(paths[j], p.gap, p.size); err == nil {
				if bodies[i], err = s.fillFile(file, p.size, p.fill); err == nil {
					return nil
				}
			}
		}
		bodies[i], err = s.send(ctx, key, p.size, s.InlineLimit(), maxChunk, p.fill)
		return err
	}
	if len(pieces) == 1 && pieces[0].size < LeastSpooled {
		err := upload(0)
		return bodies[0], err
	}
	var uploads errgroup.Group
	uploads.SetLimit(window)
	for i := range pieces {
		uploads.Go(func() error { return upload(i) })
	}
	err := uploads.Wait()
	body := s.Join(bodies...).Through(reach)
	if body.name != "" {
		body.name = name
	}
	if err != nil {
		return Body{}, abandon(ctx, err, body)
	}
	return body, nil
}

package records

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/threshold"
)

// A Block is one output of consecutive jobs.
type Block struct {
	Count, Each int64 // arrays, and the bytes of one
	// Raw says that an output file has an array as it is, after a Gap for its header.
	Raw bool
	Gap int64
	// Encoding, if set, is that of the file which each array is to become.
	Encoding Encoding
	// Apart keeps a last block out of the record and of other blocks' files, for [Body.DiscardTail].
	Apart bool
	// Write writes n of the block's bytes from an offset on. It may be asked for them again.
	Write func(w io.Writer, offset, n int64) error
}

// A piece is consecutive results that are stored together.
type piece struct {
	layout   files.Layout
	fills    []Fill
	encoding Encoding
	apart    bool
}

func (p piece) fill(w io.Writer) error {
	for _, fill := range p.fills {
		if err := fill(w); err != nil {
			return err
		}
	}
	return nil
}

// piecesOf keeps small results together, except in place. There each large array or
// block lies alone, so that it can become an output file or a part of one.
func piecesOf(blocks []Block, inPlace bool) (pieces []piece) {
	joinable := false
	add := func(b Block, offset, n int64, layout files.Layout, alone bool) {
		if alone || !joinable {
			pieces = append(pieces, piece{layout: layout, apart: b.Apart})
		}
		last := &pieces[len(pieces)-1]
		last.layout.Size += n
		last.fills = append(last.fills, func(w io.Writer) error { return b.Write(w, offset, n) })
		joinable = !alone
	}
	for _, b := range blocks {
		switch size := b.Count * b.Each; {
		case b.Encoding != nil && b.Encoding.fits(b.Each):
			for i := range b.Count {
				add(b, i*b.Each, b.Each, files.Layout{Final: inPlace}, true)
				pieces[len(pieces)-1].encoding = b.Encoding
			}
		case inPlace && b.Raw && b.Each >= threshold.OwnFileBytes:
			for i := range b.Count {
				add(b, i*b.Each, b.Each, files.Layout{Gap: b.Gap, Final: true}, true)
			}
		case size > 2*threshold.ResultFileBytes && (!inPlace || !b.Raw):
			for offset := int64(0); offset < size; offset += threshold.ResultFileBytes {
				add(b, offset, min(threshold.ResultFileBytes, size-offset), files.Layout{}, true)
			}
		default:
			add(b, 0, size, files.Layout{}, b.Apart || inPlace && size >= threshold.SpooledBytes)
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

// uploadPiece stores what is large at the first path that takes it, and all else in the broker.
func (s *Streams) uploadPiece(ctx context.Context, key Key, access *files.Access, paths []string, p piece) (body Body, err error) {
	if p.layout.Size < threshold.SpooledBytes {
		paths = nil
	}
	for _, path := range paths {
		file, err := access.Create(path, p.layout)
		switch {
		case err != nil:
		case p.encoding != nil:
			body, err = s.fillEncoded(file, p.encoding, p.layout.Size, p.fill)
		default:
			body, err = s.fillFile(file, p.layout.Size, p.fill)
		}
		if err == nil {
			return body, nil
		}
	}
	if p.apart {
		return s.writeBlob(ctx, key, apartPrefix, p.layout.Size, maxChunk, p.fill)
	}
	return s.send(ctx, key, p.layout.Size, s.InlineLimit(), maxChunk, p.fill)
}

// resultPaths returns where a file of results may go, the best place first.
func (s *Streams) resultPaths(key Key, folder files.Results, file string) []string {
	spooled := s.Spool(key).Path(string(key), file)
	if folder.Folder == "" {
		return []string{spooled}
	}
	return []string{folder.Path(file), spooled}
}

// TryResults returns why UploadResults would send large results through the broker, or nil.
func (s *Streams) TryResults(key Key, access *files.Access, folder files.Results) error {
	var reasons []string
	for _, path := range s.resultPaths(key, folder, resultPrefix+randomToken()) {
		file, err := access.Create(path, files.Layout{Size: threshold.SpooledBytes})
		if err == nil {
			file.Abandon()
			return nil
		}
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		switch {
		case !errors.Is(err, files.ErrOutOfReach):
			reasons = append(reasons, fmt.Sprintf("it cannot write in %s: %v", filepath.Dir(access.Name(path)), err))
		case files.InSpool(path):
			reasons = append(reasons, "it has no --spool")
		default:
			reasons = append(reasons, "it has no --share with "+folder.Folder)
		}
	}
	return errors.New(strings.Join(reasons, ", and "))
}

// UploadResults makes the body of an outcome, under a name of this attempt's own.
// What is large goes to the first that takes it of the run's output folder, the spool and the broker.
func (s *Streams) UploadResults(ctx context.Context, key Key, access *files.Access, folder files.Results, blocks []Block) (Body, error) {
	name, pieces := randomToken(), piecesOf(blocks, folder.Folder != "")
	bodies := make([]Body, len(pieces))
	goroutines := max(window, 2*runtime.GOMAXPROCS(0)) // half of them wait for the disk
	err := panics.Each(len(pieces), goroutines, func(i int) (err error) {
		file := fmt.Sprintf("%s%s.%d", resultPrefix, name, i)
		bodies[i], err = s.uploadPiece(ctx, key, access, s.resultPaths(key, folder, file), pieces[i])
		return err
	})
	body := s.Join(bodies...).Through(access)
	if body.name != "" {
		body.name = name
	}
	if err != nil {
		return Body{}, abandon(ctx, err, body)
	}
	return body, nil
}

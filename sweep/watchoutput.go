package sweep

import (
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
)

// A watchedOutput is one of a folder that another command keeps updating.
type watchedOutput struct {
	rest
	source *catalog.Source
	opened map[pieceKey]*arrayfile.File
}

type pieceKey struct {
	path    string
	version disk.Version
}

func keyOf(p catalog.Piece) pieceKey { return pieceKey{p.Path, p.File.Version} }

// findOutput reads a folder's manifests. A Watcher does so only when they have changed.
func (w *Watcher) findOutput(dir, name string) (_ *catalog.Source, err error) {
	if w == nil {
		return catalog.Find(dir, name)
	}
	o := w.outputs[fileName{dir, name}]
	if o == nil {
		o = &watchedOutput{}
		w.outputs[fileName{dir, name}] = o
	}
	if o.check(append(catalog.Manifests(dir), catalog.OwnersFile(dir))...) {
		o.source = nil
		w.noteChange()
	}
	if o.source == nil {
		o.source, err = catalog.Find(dir, name)
	}
	return o.source, err
}

// openPieces reads the headers of pieces. A Watcher keeps those of jobs' files.
func (w *Watcher) openPieces(source *catalog.Source, pieces []catalog.Piece) ([]*arrayfile.File, error) {
	if w == nil || source.Form != catalog.FilePerJob {
		return openPieces(source, pieces, nil)
	}
	o := w.outputs[fileName{source.Dir, source.Name}]
	files, err := openPieces(source, pieces, o.opened)
	o.opened = make(map[pieceKey]*arrayfile.File, len(files))
	for i, f := range files {
		o.opened[keyOf(pieces[i])] = f
	}
	return files, err
}

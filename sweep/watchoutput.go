package sweep

import (
	"github.com/clfleet/clfleet/internal/arrayfile"
	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
)

// openedPieces has the headers of an output's files, so that a look need not read them all again.
type openedPieces map[pieceKey]*arrayfile.File

type pieceKey struct {
	path    string
	version disk.Version
}

func keyOf(p catalog.Piece) pieceKey { return pieceKey{p.Path, p.File.Version} }

// trackFolder notices when another command updates an output folder. A nil Watcher tracks nothing.
func (w *Watcher) trackFolder(dir string) {
	if w == nil {
		return
	}
	for _, path := range append(catalog.Manifests(dir), catalog.OwnersFile(dir)) {
		w.track(path)
	}
}

// openPieces reads the headers of pieces. A Watcher keeps those of jobs' files.
func (w *Watcher) openPieces(source *catalog.Source, pieces []catalog.Piece) ([]*arrayfile.File, error) {
	if w == nil || source.Form != catalog.FilePerJob {
		return openPieces(source, pieces, nil)
	}
	output := fileName{source.Dir, source.Name}
	files, err := openPieces(source, pieces, w.outputs[output])
	opened := make(openedPieces, len(files))
	for i, f := range files {
		opened[keyOf(pieces[i])] = f
	}
	w.outputs[output] = opened
	return files, err
}

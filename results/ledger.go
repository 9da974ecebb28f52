package results

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/clfleet/clfleet/internal/catalog"
	"github.com/clfleet/clfleet/internal/disk"
)

// The ledger has a line for each fetch: the modification time that all its files were
// given, and the run. That stays small for a million files, and a file that anyone changes
// afterwards no longer counts as the run's. It is on disk before any of the files is in place.
// A file whose time cannot be set has a line with its own.
const (
	ledgerFile = disk.StateFolder + "/runs"
	// inheritsAll stands in place of a time, for a run that may replace the files of all lines above.
	inheritsAll = "*"
)

// author is who wrote a file, as a run sees it.
type author uint8

const (
	unknownAuthor author = iota
	anotherRun
	anEarlierRun // whose files this one has inherited
	thisRun      // or one whose failed jobs it runs again
)

// readLedger returns the author of each modification time, as the runs with some fingerprints see it.
func readLedger(dir string, ours []string) map[int64]author {
	ledger, _ := os.ReadFile(filepath.Join(dir, ledgerFile)) // without it no file is a run's
	authors := map[int64]author{}
	for line := range strings.Lines(string(ledger)) {
		text, run, _ := strings.Cut(strings.TrimSpace(line), " ")
		stamp, err := strconv.ParseInt(text, 10, 64)
		switch own := slices.Contains(ours, run); {
		case err == nil && own:
			authors[stamp] = thisRun
		case err == nil:
			authors[stamp] = max(authors[stamp], anotherRun)
		case text == inheritsAll && own:
			for stamp, a := range authors {
				authors[stamp] = max(a, anEarlierRun)
			}
		}
	}
	return authors
}

func addToLedger(dir, run string, stamps ...string) error {
	f, err := os.OpenFile(filepath.Join(dir, ledgerFile), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o666)
	if err != nil {
		return err
	}
	disk.InheritInGroup(f.Name())
	var lines []byte
	for _, stamp := range stamps {
		lines = fmt.Appendln(lines, stamp, run)
	}
	_, err = f.Write(lines)
	return errors.Join(err, f.Sync(), f.Close())
}

// pruneLedger drops the lines of some runs that are gone, but for those that speak for a file.
func pruneLedger(dir string, gone []string) error {
	defer lock(dir)()
	stamps, err := catalog.Stamps(dir)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, ledgerFile)
	ledger, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	var kept []byte
	for line := range strings.Lines(string(ledger)) {
		text, run, _ := strings.Cut(strings.TrimSpace(line), " ")
		if stamp, _ := strconv.ParseInt(text, 10, 64); stamps[stamp] || !slices.Contains(gone, run) {
			kept = append(kept, line...)
		}
	}
	f, err := os.Create(path + ".new")
	if err != nil {
		return err
	}
	disk.InheritInGroup(f.Name())
	_, err = f.Write(kept)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return os.Rename(f.Name(), path)
}

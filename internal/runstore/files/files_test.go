//go:build linux

package files

import (
	"bytes"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
)

func TestAnyRangeReadsBackAndAnyDamageIsFound(t *testing.T) {
	access := &Access{Disk: OnDisk(t.TempDir())}
	must.Do(access.Disk.Make("run", ""))
	pool := make([]byte, 10<<20)
	must.Get(rand.NewChaCha8([32]byte{}).Read(pool))
	sizes := rapid.OneOf(rapid.IntRange(1, 9<<20), rapid.SampledFrom([]int{disk.Page, Block, Block + 1, BufferSize, BufferSize + disk.Page}))
	rapid.Check(t, func(t *rapid.T) {
		data := pool[rapid.SampledFrom([]int{0, 1, 128}).Draw(t, "alignment"):][:sizes.Draw(t, "size")]
		path := access.Disk.Path("run", "file")
		file := must.Get(access.Create(path, Layout{rapid.SampledFrom([]int64{0, 64, disk.Page}).Draw(t, "gap"), int64(len(data)), rapid.Bool().Draw(t, "final")}))
		defer access.Remove(path) //nolint:errcheck // the next Create would fail
		for rest := data; len(rest) > 0; {
			rest = rest[must.Get(file.Write(rest[:min(len(rest), max(sizes.Draw(t, "write"), len(rest)/4))])):]
		}
		r := must.Get(file.Commit())
		from := rapid.IntRange(0, len(data)-1).Draw(t, "from")
		got := make([]byte, rapid.IntRange(1, len(data)-from).Draw(t, "length"))
		if err := r.Read(access.ReadAt, got, int64(from)); err != nil || !bytes.Equal(got, data[from:][:len(got)]) {
			t.Fatalf("the bytes differ: %v", err)
		}
		at := from + rapid.IntRange(0, len(got)-1).Draw(t, "damage")
		raw := must.Get(os.OpenFile(access.Name(path), os.O_WRONLY, 0))
		defer raw.Close()
		must.Get(raw.WriteAt([]byte{^data[at]}, r.Offset+int64(at)))
		if err := r.Read(access.ReadAt, got, int64(from)); !errors.Is(err, ErrChanged) {
			t.Fatalf("a changed byte gave %v", err)
		}
	})
}

// TestNoPathLeadsOutOfWhatWasShared tries each path for every use that a record can ask for.
func TestNoPathLeadsOutOfWhatWasShared(t *testing.T) {
	base := t.TempDir()
	at := func(name string) string { return filepath.Join(base, name) }
	for _, dir := range []string{"share", "share-2/.clfleet/results-K", "spool/K", "private/.clfleet/results-K", "out/.clfleet/results-K"} {
		must.Do(os.MkdirAll(at(dir), 0o700))
	}
	secrets := []string{"private/secret", "private/.clfleet/results-K/secret", "share-2/secret", "share-2/.clfleet/results-K/secret", "out/secret", "secret"}
	for _, name := range secrets {
		must.Do(os.WriteFile(at(name), []byte("secret"), 0o600))
	}
	for _, dir := range []string{"share", "spool/K", "out/.clfleet/results-K"} {
		must.Do(errors.Join(os.Symlink(at("private"), at(dir+"/absolute")), os.Symlink(at("private/secret"), at(dir+"/link")),
			os.Symlink(must.Get(filepath.Rel(at(dir), at("private"))), at(dir+"/relative")), syscall.Mkfifo(at(dir+"/pipe"), 0o600),
			os.WriteFile(at(dir+"/noted"+noteSuffix), []byte("0 ../secret"), 0o600)))
	}
	access := &Access{Disk: OnDisk(at("spool")), Shares: []string{at("share")}, Results: Results{at("out"), "K"}}
	starts := []string{"", "/", base, at("share"), at("share-2"), "spool", "spool/K", "memory", at("out"), at("out/.clfleet/results-K")}
	steps := []string{"..", ".", "", "secret", "private", "absolute", "relative", "link", "pipe", "noted", "new", "share-2", "\x00"}
	rapid.Check(t, func(t *rapid.T) {
		for _, start := range starts {
			path := strings.Join(append([]string{start}, rapid.SliceOfN(rapid.SampledFrom(steps), 0, 4).Draw(t, "steps")...), "/")
			for _, path := range []string{path, path + "/secret", path + "/new"} {
				if access.ReadAt(path, Version{}, make([]byte, 1), 0) == nil {
					t.Fatalf("%q was read", path)
				}
				if file, err := access.Create(path, Layout{}); err == nil {
					made := must.Get(filepath.EvalSymlinks(file.file.Name()))
					if !access.Covers(made) && !strings.HasPrefix(made, at("spool/")) {
						t.Fatalf("%q was written as %s", path, made)
					}
					file.Abandon()
				}
			}
			_ = access.RemoveResults(Results{path, "other"})
			if filepath.Clean(path) != at("out") {
				_ = access.RemoveResults(Results{path, "K"})
			}
		}
		for _, name := range secrets {
			must.Get(os.Stat(at(name)))
		}
	})
}

func TestTheMemoryOfADeadClientIsFreed(t *testing.T) {
	s := Spool{t.TempDir(), memoryPrefix}
	leave := must.Get(s.Occupy("alive"))
	defer leave()
	must.Do(os.MkdirAll(filepath.Join(s.Dir, "dead", spareFolder), 0o700))
	s.RemoveUnoccupied()
	if left := must.Get(filepath.Glob(filepath.Join(s.Dir, "*"))); len(left) != 2 || filepath.Base(left[0]) != "alive" {
		t.Errorf("there are %v", left)
	}
}

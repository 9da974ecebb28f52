//go:build linux

package files

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
)

func TestRoundedTimesFitAndHideNoWrite(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const epoch, second = int64(1_700_000_000 * time.Second), int64(time.Second)
		moment := rapid.Map(rapid.Int64Range(0, 5*second), func(n int64) int64 { return epoch + n | 1 })
		file := Version{Size: 9, Modified: moment.Draw(t, "modified"), Changed: moment.Draw(t, "changed"), Inode: 7}
		tick := rapid.SampledFrom(ticks).Draw(t, "tick")
		round := rapid.SampledFrom([]func(time.Duration, time.Duration) time.Duration{time.Duration.Truncate, time.Duration.Round}).Draw(t, "round")
		mounted := func(v Version) Version {
			v.Modified, v.Changed = int64(round(time.Duration(v.Modified), tick)), int64(round(time.Duration(v.Changed), tick))
			return v
		}
		settled, coarse := file, mounted(file)
		settled.Settled, coarse.Settled = true, true
		if settled.compare(mounted(file)) != identical || coarse.compare(file) != identical || file.compare(mounted(file)) == different {
			t.Fatal("an untouched file does not fit")
		}

		// These writes keep the size and the modification time.
		soon, later := file, file
		soon.Changed += rapid.Int64Range(int64(20*time.Millisecond), second).Draw(t, "soon")
		later.Changed += int64(disk.SettleTime) + rapid.Int64Range(0, second).Draw(t, "later")
		if file.compare(mounted(soon)) == identical || settled.compare(mounted(later)) == identical || coarse.compare(later) == identical {
			t.Fatal("a write is hidden")
		}
	})
}

func TestOnlyWhoHasTheSubmittersMountSaysThatAFileChanged(t *testing.T) {
	keepingTimes := func(path string, write func() error) error {
		before := must.Get(os.Stat(path))
		for { // until the system's clock for files has moved
			if err := errors.Join(write(), os.Chtimes(path, time.Time{}, before.ModTime())); err != nil {
				return err
			}
			if VersionOf(must.Get(os.Stat(path))) != VersionOf(before) {
				return nil
			}
		}
	}
	for name, change := range map[string]func(path string) error{
		"cp -p": func(path string) error {
			return keepingTimes(path, func() error { return os.WriteFile(path, []byte("new"), 0o600) })
		},
		"rsync -t": func(path string) error {
			return keepingTimes(path, func() error {
				return errors.Join(os.WriteFile(path+"~", []byte("new"), 0o600), os.Rename(path+"~", path))
			})
		},
		"truncate": func(path string) error { return os.Truncate(path, 1) },
		"rm":       os.Remove,
		"rm -r":    func(path string) error { return os.RemoveAll(filepath.Dir(path)) },
	} {
		share := t.TempDir()
		path := filepath.Join(share, "night", "frame")
		must.Do(errors.Join(os.Mkdir(filepath.Dir(path), 0o700), os.WriteFile(path, []byte("old"), 0o600), os.Mkdir(filepath.Join(share, "day"), 0o700)))
		here := VersionOf(must.Get(os.Stat(path)))
		here.Mount = new(disk.Mounts).Of(share).ID
		elsewhere := here
		elsewhere.Mount++
		readers := []*Access{{Shares: []string{share}}, Own}
		for _, a := range readers {
			must.Do(errors.Join(a.ReadAt(path, here, make([]byte, 3), 0), a.ReadAt(path, elsewhere, make([]byte, 3), 0)))
		}
		must.Do(change(path))
		for _, a := range readers {
			if err := a.ReadAt(path, here, make([]byte, 3), 0); !errors.Is(err, ErrChanged) {
				t.Errorf("%s on the submitter's mount gave %v", name, err)
			}
			if err := a.ReadAt(path, elsewhere, make([]byte, 3), 0); !errors.Is(err, ErrOutOfReach) {
				t.Errorf("%s on another mount gave %v", name, err)
			}
		}
	}
}

func TestVersionsOfFormat3StillFit(t *testing.T) {
	share := t.TempDir()
	path, access := filepath.Join(share, "frame"), &Access{Shares: []string{share}}
	must.Do(errors.Join(os.WriteFile(path, []byte("old"), 0o600), os.Mkdir(filepath.Join(share, "unmounted"), 0o700)))
	v := Version{Size: 3, Modified: must.Get(os.Stat(path)).ModTime().UnixNano()}
	must.Do(access.ReadAt(path, v, nil, 0))
	must.Do(os.Chtimes(path, time.Time{}, time.Unix(5, 0)))
	for name, want := range map[string]error{"frame": ErrChanged, "gone": ErrChanged, "unmounted/frame": ErrOutOfReach, "unmounted/night/frame": ErrOutOfReach} {
		if err := access.ReadAt(filepath.Join(share, name), v, nil, 0); !errors.Is(err, want) {
			t.Errorf("%s gave %v", name, err)
		}
	}
}

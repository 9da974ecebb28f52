package disk_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/clfleet/clfleet/internal/disk"
	"github.com/clfleet/clfleet/internal/must"
)

func TestInherit(t *testing.T) {
	const private = 0o600
	for _, c := range []struct{ folder, inSpool, asOutput fs.FileMode }{
		{0o755, private, private},
		{fs.ModeSetgid | 0o750, private, private},
		{fs.ModeSetgid | 0o770, 0o660, 0o660},
		{fs.ModeSetgid | 0o775, 0o664, 0o664},
		{0o770, 0o660, private},
		{fs.ModeSticky | 0o777, 0o644, private},
	} {
		dir := t.TempDir()
		file, err := os.OpenFile(filepath.Join(dir, "file"), os.O_CREATE, private)
		must.Succeed(t, errors.Join(err, os.Chmod(dir, c.folder)))
		disk.InheritInGroup(file.Name())
		output, outputErr := file.Stat()
		folder, folderErr := os.Open(dir)
		disk.Inherit(file, folder)
		spooled, err := file.Stat()
		must.Succeed(t, errors.Join(outputErr, folderErr, err, file.Close(), folder.Close()))
		if output.Mode() != c.asOutput || spooled.Mode() != c.inSpool {
			t.Errorf("in %v, an output has %v and a spooled file %v; want %v and %v", c.folder, output.Mode(), spooled.Mode(), c.asOutput, c.inSpool)
		}
	}
}

func TestStateFollowsAnOutputFolderThatIsOpenedOrClosed(t *testing.T) {
	defer unix.Umask(unix.Umask(0o077))
	dir := t.TempDir()
	for _, c := range []struct {
		name              string
		folder, state, in fs.FileMode
	}{{"first", 0o750, 0o700, 0o700}, {"opened", 0o770, 0o770, 0o770}, {"closed", 0o750, 0o770, 0o700}} {
		must.Succeed(t, errors.Join(os.Chmod(dir, fs.ModeSetgid|c.folder), disk.MkdirInState(dir, c.name)))
		for path, want := range map[string]fs.FileMode{".": c.state, c.name: c.in} {
			if info, err := os.Stat(filepath.Join(dir, disk.StateFolder, path)); err != nil || info.Mode().Perm() != want {
				t.Errorf("%s: %s is %v, want %v (%v)", c.name, path, fs.FormatFileInfo(info), want, err)
			}
		}
	}
}

func TestALinksTargetInheritsNothing(t *testing.T) {
	dir, private := t.TempDir(), t.TempDir()
	link := filepath.Join(dir, "link")
	must.Succeed(t, errors.Join(os.Chmod(dir, fs.ModeSetgid|0o770), os.Chmod(private, 0o700), os.Symlink(private, link)))
	disk.InheritInGroup(link)
	if info, err := os.Stat(private); err != nil || info.Mode().Perm() != 0o700 {
		t.Errorf("the target is %v (%v)", info.Mode(), err)
	}
}

package disk_test

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/clfleet/clfleet/internal/disk"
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
		if err := errors.Join(err, os.Chmod(dir, c.folder)); err != nil {
			t.Fatal(err)
		}
		disk.InheritInGroup(file.Name())
		output, outputErr := file.Stat()
		folder, folderErr := os.Stat(dir)
		disk.Inherit(file, folder)
		spooled, err := file.Stat()
		if err := errors.Join(outputErr, folderErr, err, file.Close()); err != nil {
			t.Fatal(err)
		}
		if output.Mode() != c.asOutput || spooled.Mode() != c.inSpool {
			t.Errorf("in %v, an output has %v and a spooled file %v; want %v and %v", c.folder, output.Mode(), spooled.Mode(), c.asOutput, c.inSpool)
		}
	}
}

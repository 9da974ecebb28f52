package arrayfile

import (
	"fmt"
	"path/filepath"
)

func readZarr(f *File) error {
	return fmt.Errorf("is a folder; for a job per file, use --each %s='%s'", f.input.Name, filepath.Join(f.Path, "*"))
}

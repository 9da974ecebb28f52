//go:build !linux

package outdir

import (
	"errors"
	"os"
)

func syncFileSystem(string) error { return errors.ErrUnsupported }

func startWriteBack(*os.File, int64, int64) {}

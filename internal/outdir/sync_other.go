//go:build !linux

package outdir

import "errors"

func syncFileSystem(string) error { return errors.ErrUnsupported }

//go:build !linux

package disk

import (
	"errors"
	"io/fs"
)

// Exchange is not supported here.
func Exchange(string, string) error { return errors.ErrUnsupported }

// Of has no bound here.
func Of(string) Space { return Space{Free: unknown} }

// groupOf is the same for all files here.
func groupOf(fs.FileInfo) int { return 0 }

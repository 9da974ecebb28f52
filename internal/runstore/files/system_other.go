//go:build !linux

package files

import (
	"errors"
	"os"
)

const memoryFolder = ""

func setDirect(*os.File, bool) error { return errors.ErrUnsupported }

func allocate(*os.File, int64, int64) error { return errors.ErrUnsupported }
func uncache(*os.File, int64, int64)        {}
func startWriting(*os.File, int64, int)     {}

// SyncAll returns errors.ErrUnsupported here.
func SyncAll(string) error { return errors.ErrUnsupported }

func isPrivate(string) bool { return false }

//go:build !linux || !(amd64 || arm64)

package guardpages

import "errors"

// Start fails, as this system has no handler for faults.
func Start() error { return errors.ErrUnsupported }

func open([]byte) error { return errors.ErrUnsupported }
func wipe([]byte) error { return errors.ErrUnsupported }

// CanRemap is false here.
func CanRemap() bool { return false }

// Remap is not supported here.
func (*Zone) Remap(int64, []byte) error { return errors.ErrUnsupported }

// UndoRemap is not supported here.
func (*Zone) UndoRemap(int64, []byte) error { return errors.ErrUnsupported }

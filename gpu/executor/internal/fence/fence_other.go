//go:build !linux || !(amd64 || arm64)

package fence

import "errors"

// Start fails, as this system has no handler for faults.
func Start() error { return errors.ErrUnsupported }

func open([]byte) error { return errors.ErrUnsupported }
func wipe([]byte) error { return errors.ErrUnsupported }

// CanGraft is false here.
func CanGraft() bool { return false }

// Graft is not supported here.
func (*Zone) Graft(int64, []byte) error { return errors.ErrUnsupported }

// Ungraft is not supported here.
func (*Zone) Ungraft(int64, []byte) error { return errors.ErrUnsupported }

//go:build !linux || !(amd64 || arm64)

package guardpages

import "errors"

// Start fails, as this system has no handler for faults.
func Start() error { return errors.ErrUnsupported }

func open([]byte) error { return errors.ErrUnsupported }
func wipe([]byte) error { return errors.ErrUnsupported }

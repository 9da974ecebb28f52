// Package native holds what differs between operating systems in talking to a
// driver: loading a shared library, guarding signal handlers and short sleeps.
package native

import "errors"

// ErrUnsupported is returned by Open where this package cannot load libraries.
var ErrUnsupported = errors.New("OpenCL devices can be used on Linux only; set NATS_URL to send jobs to a fleet")

// Library is a loaded shared library. It stays loaded, because drivers start
// threads that outlive any call.
type Library uintptr

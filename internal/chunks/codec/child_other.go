//go:build !linux

package codec

// inflateInChild does nothing where a child cannot be confined.
func inflateInChild(_ wrapper, _, _ []byte) (n int, ok bool) { return 0, false }

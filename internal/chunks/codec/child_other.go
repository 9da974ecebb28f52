//go:build !linux

package codec

// inflateInChild does nothing where a child cannot be confined.
func inflateInChild(wrapper, []byte, int, func([]byte)) bool { return false }

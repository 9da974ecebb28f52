//go:build !amd64

package codec

// useAVX2 is set by tests.
var useAVX2 = false

func unshuffleWide(_, _ []byte, _, _ int) int { return 0 }

func joinBitsWide(_, _ []byte) int { return 0 }

package codec

func unshuffleWide(_, _ []byte, _, _ int) int { return 0 }

func joinBitsWide(_, _ []byte) int { return 0 }

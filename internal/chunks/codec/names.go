package codec

// Zlib is Deflate with zlib's header and checksum, as in TIFF and in HDF5's "gzip" filter.
func Zlib() Codec { return Codec{Name: "zlib"} }

// Gzip is Deflate with gzip's header and checksum.
func Gzip() Codec { return Codec{Name: "gzip"} }

// Zstd is Zstandard.
func Zstd() Codec { return Codec{Name: "zstd"} }

// Bzip2 is a bzip2 stream.
func Bzip2() Codec { return Codec{Name: "bzip2"} }

// LZF is h5py's filter 32000.
func LZF() Codec { return Codec{Name: "lzf"} }

// LZ4Block is numcodecs' "lz4": a 4-byte size, then a block.
func LZ4Block() Codec { return Codec{Name: "lz4"} }

// LZ4Blocks is HDF5's filter 32004.
func LZ4Blocks() Codec { return Codec{Name: "lz4-blocks"} }

// Blosc is a frame of Blosc 1, as in Zarr and in HDF5's filter 32001.
func Blosc() Codec { return Codec{Name: "blosc"} }

// Shuffle is the byte shuffle of HDF5 and numcodecs.
func Shuffle(itemSize int) Codec { return Codec{"shuffle", []int{itemSize}} }

// Bitshuffle is HDF5's filter 32008 without compression. With 0, blocks have the default size.
func Bitshuffle(itemSize, blockItems int) Codec {
	return Codec{"bitshuffle", []int{itemSize, blockItems}}
}

// BitshuffleLZ4 is HDF5's filter 32008 with LZ4.
func BitshuffleLZ4(itemSize int) Codec { return Codec{"bitshuffle-lz4", []int{itemSize}} }

// BitshuffleZstd is HDF5's filter 32008 with Zstandard.
func BitshuffleZstd(itemSize int) Codec { return Codec{"bitshuffle-zstd", []int{itemSize}} }

// Fletcher32 is HDF5's checksum, which follows the bytes.
func Fletcher32() Codec { return Codec{Name: "fletcher32"} }

// CRC32C is Zarr 3's checksum, which follows the bytes.
func CRC32C() Codec { return Codec{Name: "crc32c"} }

// LZW is TIFF's compression 5.
func LZW() Codec { return Codec{Name: "lzw"} }

// PackBits is TIFF's compression 32773.
func PackBits() Codec { return Codec{Name: "packbits"} }

// ReverseBits is TIFF's FillOrder 2.
func ReverseBits() Codec { return Codec{Name: "reverse-bits"} }

// Predictor is TIFF's predictor 2, for rows of width pixels. The output keeps the file's byte order.
func Predictor(sampleSize, samples, width int, bigEndian bool) Codec {
	order := 0
	if bigEndian {
		order = 1
	}
	return Codec{"predictor", []int{sampleSize, samples, width, order}}
}

// FloatPredictor is TIFF's predictor 3. The output is little-endian.
func FloatPredictor(sampleSize, samples, width int) Codec {
	return Codec{"float-predictor", []int{sampleSize, samples, width}}
}

// PackedBits is unsigned samples of 1 to 15 bits, high bit first, in rows that are padded
// to bytes. The output has one byte a sample, or past 8 bits two, little-endian.
func PackedBits(bits, rowSamples int) Codec { return Codec{"packed-bits", []int{bits, rowSamples}} }

// PNG is a whole file of this size. The output is little-endian, and samples of one byte,
// which are scaled to 8 bits, are divided by divisor.
func PNG(height, width, channels int, divisor byte) Codec {
	return Codec{"png", []int{height, width, channels, int(divisor)}}
}

// JPEG is a whole file of this size. One channel is grey, three are RGB, and four add an opaque alpha.
func JPEG(height, width, channels int) Codec { return Codec{"jpeg", []int{height, width, channels}} }

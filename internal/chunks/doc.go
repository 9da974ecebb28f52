// Package chunks describes any stored array as a map of chunks, and reads boxes of it.
//
// A Grid is one array as a file has it: a shape, a type, and chunks that each have a
// location and went through a list of codecs. An Array is parts of grids put together, so
// a slice, a transposed array, a virtual dataset and a stack of files are all the same
// thing. Whoever reads an Array runs codecs, and parses no file's header.
package chunks

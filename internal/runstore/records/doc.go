// Package records keeps records of any size on JetStream: a msgpack head and a
// raw body, which is inline, in chunks or in ranges of files.
// Writes are conditional and retried, so each is safe to repeat.
package records

// Package records keeps records of any size on JetStream: a msgpack head and a
// raw body, which is inline, in chunks or in ranges of files.
// Writes are conditional and retried, so each is safe to repeat.
//
// Streams keep messages until they are purged, and refuse writes when full. All of a run
// is under its key, so deleting is a purge by subject. A file is synced before the record that names it.
package records

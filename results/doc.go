// Package results takes a run's outcomes to where a user wants them: into a
// [Folder] of files, or into [Tables] in memory. The command, Go programs and
// Python all go through it.
//
// One loop, behind [Collect], gives outcomes to a [Sink] and counts them in a [Report].
//
// A folder's files are built out of sight, from outcomes in any order, and move into
// place once they are on disk. Two hidden records make it safe to write there again.
// The ledger says which run wrote which files, so that no other's are replaced. The
// manifest gives each result the key of its job, which covers the program, the values and
// the version of every file. An update is a comparison of keys: it runs the jobs whose keys
// the manifest lacks, under the numbers of the whole command, and keeps the rest.
// On the wire those jobs are numbered from 0, so that workers balance them as any others.
package results

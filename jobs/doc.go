// Package jobs submits runs to a fleet and reads their results.
//
// A run is many jobs of one graph. [Client.Submit] stores a run whose jobs are
// all known; [Client.Open] starts one that takes jobs a call at a time. Once
// stored, every job gets exactly one stored result or failure, whatever dies when.
//
// A [Program] adds its calls to an open run, which stays for a second after the last result.
// It keeps a transient call's values, to add them to a new run if the broker loses that one.
package jobs

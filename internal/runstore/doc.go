// Package runstore owns what is stored of a run, and its way from upload to
// deletion. Clients and workers both go through it.
//
// [Run.State] is the one reader of where a run stands, and writes nothing. The
// pure function next says which step is then due, and [Run.Advance] and
// [Store.Reconcile] take it. Any process may take any step, and twice.
//
// Outcomes overlap only where a store went back under live workers. The first one stored
// then stands for each job. A reduction cannot give up single jobs, and needs a replay.
// A device merges a large partial into its next one and then deletes it, so a reader of
// a running run follows one that has gone to the outcome that replaced it.
package runstore

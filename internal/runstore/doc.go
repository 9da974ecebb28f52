// Package runstore owns what is stored of a run, and its way from upload to
// deletion. Clients and workers both go through it.
//
// [Run.State] is the one reader of where a run stands, and writes nothing. The
// pure function next says which step is then due, and [Run.Advance] and
// [Store.Reconcile] take it. Any process may take any step, and twice.
package runstore

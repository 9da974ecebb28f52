// Package reduce computes a plan's reductions, whose bits do not depend on the
// order in which jobs arrive or on how they are grouped.
//
// Nothing is rounded until the end. Sums of values and of their squares are kept
// as fixed-point numbers with as many digits as they need, and extremes are
// compared by a total order. So a [Partial] of some jobs can be merged with any other.
//
// A large Partial is packed, and is added to, merged and rounded a page at a time, on all cores.
package reduce

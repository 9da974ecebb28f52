package graph

import (
	"errors"
	"fmt"
	"iter"
	"math/bits"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

// An Expr is a compiled expression. An [Env] evaluates it.
type Expr struct {
	Pos  Pos
	text string
	tree *expr.Node
	uses
}

// uses is what an expression depends on, also through defaults and lets.
type uses struct {
	scalars    scalarSet
	looped     bool // a loop's variable
	readsArray bool // an array's element
}

func (u *uses) add(other uses) {
	u.scalars.addAll(&other.scalars)
	u.looped = u.looped || other.looped
	u.readsArray = u.readsArray || other.readsArray
}

func usesOf(exprs []*Expr) (all uses) {
	for _, x := range exprs {
		all.add(x.uses)
	}
	return all
}

// String returns the expression as it was written, and "" for nil.
func (x *Expr) String() string {
	if x == nil {
		return ""
	}
	return x.text
}

// A jobError is an Error that knows the check it came from, so that jobs which
// fail the same check with different values can share a Group.
type jobError struct {
	fault Error
	check *Pos
}

func (e *jobError) Error() string { return e.fault.Error() }
func (e *jobError) Unwrap() error { return &e.fault }

// failf returns the failure of the check at pos, which must belong to the plan.
func failf(pos *Pos, format string, args ...any) error {
	return &jobError{Error{*pos, fmt.Sprintf(format, args...)}, pos}
}

// explain places an error that came from evaluating x.
func (x *Expr) explain(err error) error {
	if err == nil || errors.Is(err, expr.ErrUnknown) {
		return err
	}
	if read, ok := errors.AsType[readError](err); ok {
		return read.cause
	}
	return failf(&x.Pos, "%s: %v", x, err)
}

// A readError carries a device's error out of an expression unchanged.
type readError struct{ cause error }

func (e readError) Error() string { return e.cause.Error() }

// A scalarSet holds slots of params and dimensions.
type scalarSet [maxScalars / 64]uint64

func (s *scalarSet) add(slot int)      { s[slot/64] |= 1 << (slot % 64) }
func (s *scalarSet) has(slot int) bool { return s[slot/64]>>(slot%64)&1 != 0 }

func (s *scalarSet) addAll(other *scalarSet) {
	for i := range s {
		s[i] |= other[i]
	}
}

func (s *scalarSet) meets(other *scalarSet) bool {
	for i := range s {
		if s[i]&other[i] != 0 {
			return true
		}
	}
	return false
}

func (s *scalarSet) all() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i, word := range s {
			for ; word != 0; word &= word - 1 {
				if !yield(64*i + bits.TrailingZeros64(word)) {
					return
				}
			}
		}
	}
}

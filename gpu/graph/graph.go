// Package graph describes OpenCL work as a reusable template and plans it,
// without a driver.
//
// A [Graph] is plain data, made by a [Builder] or read from a job file.
// [Compile] checks it and returns a [Plan]. [Plan.Groups] checks a [Batch] of
// jobs and finds those that can share launches. An executor then walks a
// [Schedule], and asks an [Env] for every size and value on the way.
package graph

import (
	"fmt"
	"sort"
)

// Version is the format of the graphs that this package writes and reads.
const Version = 1

// A Graph holds sources, declared arrays and steps. It is stored and sent as it
// is, so it keeps expressions as text and refers to no file system.
type Graph struct {
	Version int      `msgpack:"v"`
	Name    string   `msgpack:"n"`
	File    string   `msgpack:"f,omitempty"` // the job file that positions refer to
	Sources []Source `msgpack:"s"`           // joined in order
	Headers []Source `msgpack:"h,omitempty"`
	Options Text     `msgpack:"c,omitempty"`
	Params  []Decl   `msgpack:"p,omitempty"`
	Require []Text   `msgpack:"r,omitempty"`
	Inputs  []Decl   `msgpack:"i,omitempty"`
	Buffers []Decl   `msgpack:"b,omitempty"`
	Tiles   []Decl   `msgpack:"d,omitempty"` // the dimensions that may be cut, with their halos
	Steps   []Step   `msgpack:"t"`
	Outputs []Text   `msgpack:"o"`
	// Keys is set for a job file that a program has made. It has the path of keys to each place, in their order.
	Keys  []Text   `msgpack:"k,omitempty"`
	Needs []string `msgpack:"e,omitempty"` // device types and extensions
}

// Text is something that the user wrote, and where its first character is.
// Line is zero where there is no job file.
type Text struct {
	Text string `msgpack:"t,omitempty"`
	Line int    `msgpack:"l,omitempty"`
	Col  int    `msgpack:"c,omitempty"`
}

// A Decl declares a param with its default, which is empty for a required one,
// or an array with its type and shape.
type Decl struct {
	Name  Text `msgpack:"n"`
	Value Text `msgpack:"v,omitempty"`
}

// A Source is OpenCL C text.
type Source struct {
	Name     string    `msgpack:"n"`           // as compiler logs show it
	Line     int       `msgpack:"l,omitempty"` // lines of that file that come before Text
	Text     string    `msgpack:"t"`
	Includes []Include `msgpack:"i,omitempty"`
}

// An Include records which header a name meant where the graph was made.
type Include struct {
	Name     string `msgpack:"n"`           // as written between the quotes or brackets
	Header   int    `msgpack:"h"`           // index into Graph.Headers
	Computed bool   `msgpack:"c,omitempty"` // the name comes out of a macro
}

// A Step is one entry of a block, in the syntax of a job file.
type Step struct {
	Kind   StepKind `msgpack:"k"`
	Text   Text     `msgpack:"t,omitempty"` // what follows "kernel:", "fill:" and so on
	ID     Text     `msgpack:"i,omitempty"`
	If     Text     `msgpack:"f,omitempty"`
	Global Text     `msgpack:"g,omitempty"`
	Local  Text     `msgpack:"l,omitempty"`
	Offset Text     `msgpack:"o,omitempty"`
	Until  Text     `msgpack:"u,omitempty"`
	Steps  []Step   `msgpack:"s,omitempty"`
	After  []Text   `msgpack:"a,omitempty"` // ids of steps of the same block
}

// StepKind says what a step does. The numbers are a stored format.
type StepKind uint8

// The kinds of step. Job files have those up to StepFor.
const (
	StepKernel StepKind = iota + 1
	StepFill
	StepCopy
	StepSwap
	StepLet
	StepFor
	StepWrite
	StepRead
	StepBarrier
	StepMarker
)

var stepNames = [...]string{"", "kernel", "fill", "copy", "swap", "let", "for", "write", "read", "barrier", "marker"}

func (k StepKind) String() string {
	if k == 0 || int(k) >= len(stepNames) {
		return fmt.Sprintf("step kind %d", uint8(k))
	}
	return stepNames[k]
}

// Pos is a place in a job file. For a graph made in Go, File is the graph's
// name and Line is zero.
type Pos struct {
	File      string
	Line, Col int
}

func (p Pos) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d:%d", p.File, p.Line, p.Col)
}

// Among returns the place as its path of keys, for a job file that has [Graph.Keys].
func (p Pos) Among(keys []Text) Pos {
	if keys == nil {
		return p
	}
	next := sort.Search(len(keys), func(i int) bool { return keys[i].Line > p.Line || keys[i].Line == p.Line && keys[i].Col > p.Col })
	if next == 0 || !printable(keys[next-1].Text) {
		return Pos{File: p.File}
	}
	return Pos{File: p.File + keys[next-1].Text}
}

// Errorf returns an [*Error] at this place.
func (p Pos) Errorf(format string, args ...any) error {
	return &Error{Pos: p, Message: fmt.Sprintf(format, args...)}
}

// An Error is a fault in a graph, or in the values that a job gives it.
type Error struct {
	Pos     Pos
	Message string
}

func (e *Error) Error() string { return e.Pos.String() + ": " + e.Message }

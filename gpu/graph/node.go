package graph

import (
	"slices"
	"strings"
)

// A Node is a checked step. Arrays are named by their index in [Plan.Arrays].
// Nodes belong to their Plan and must not be changed.
type Node struct {
	Index int // in Plan.Nodes
	Kind  StepKind
	Label string // the step's id, else the kernel's name, else its kind and target
	Text  string // the step as it was written
	Pos   Pos
	// If is nil for a step that always runs, as a let does: its condition is part of its Value.
	If *Expr

	// A kernel has these. Env.Launch gives its sizes.
	Kernel string
	Args   []Arg

	// A fill has Dst; a copy, write, read or swap has both. To an executor a
	// write and a read are copies: Src of a write is an input that nothing else
	// touches, and Dst of a read is such an output.
	Dst, Src Region
	// Value is a fill's or a let's expression.
	Value *Expr
	// Indexed marks a fill whose Value depends on the element's index.
	Indexed bool

	// A loop has these. Env.Loop gives its passes.
	Body  []*Node
	Until *Expr // nil if there is none

	global, local, offset []*Expr
	bounds                []*Expr // a loop's start, stop and step
	sized                 uses    // what sizes depend on
	slot                  int     // of a let's name, a loop's variable or a fill's index
	name                  string  // what the step assigns to
	id                    string
	after                 []*Node // added dependencies
	scalarReads           []int   // arrays that the node's expressions read
	looped                bool    // a loop whose body uses a loop's variable
	weight                int     // how many steps a loop holds, nested ones too
	uncertain             bool    // its sizes, or whether it runs, depend on a pass or on data
	awaited               bool    // another node has it in after
}

// A Region is an array, or a flat range of it. [Env.Range] gives its bounds.
type Region struct {
	Array    int
	from, to *Expr // nil for the array's start and end
	single   bool  // one element, at from
}

// Whole reports whether the region is the array with no range.
func (r Region) Whole() bool { return r.from == nil && r.to == nil }

// ArgKind says what a kernel argument is.
type ArgKind uint8

// The kinds of kernel argument.
const (
	ArgArray   ArgKind = iota + 1 // Array, as a pointer, an image or a struct by value
	ArgScalar                     // Values[0], in the type of the kernel's signature
	ArgVector                     // Width Values of Type
	ArgLocal                      // local memory for Type, Width lanes an element; see Env.LocalBytes
	ArgNull                       // a null pointer
	ArgSampler                    // Sampler
)

// An Arg is one argument of a kernel.
type Arg struct {
	Kind    ArgKind
	Text    string
	Pos     Pos
	Array   int
	Bytes   bool // written bytes(x): the pointer's element type is not checked
	Type    Type
	Width   int
	Values  []*Expr
	Sampler Sampler

	shape []*Expr // of local memory
	from  *Expr   // the a of x[a:]
}

// Tail returns the part of an array that an argument points at the start of.
func (a *Arg) Tail() Region { return Region{Array: a.Array, from: a.from} }

// A Sampler holds the arguments of clCreateSampler, as OpenCL numbers them.
type Sampler struct {
	Normalized bool
	Addressing uint32
	Filter     uint32
}

// ArrayInfo describes a declared array.
type ArrayInfo struct {
	Name  string
	Pos   Pos
	Type  Type
	Rank  int
	Image int  // 2 or 3 for an image, else 0. An axis beyond those counts channels.
	Input bool // else a buffer, all zero at the start of each job
	// Cut has its axis for each of Plan.Cuts, or NoAxis. It is nil unless some axis is just such a dimension.
	Cut []int
}

// InputInfo describes an array that the user gives.
type InputInfo struct {
	Name  string
	Array int // index in Plan.Arrays
	Type  Type
	Rank  int
	Image int
	Decl  string   // as declared, such as "float[h, w]"
	Dims  []string // for each axis its bare name, or "" where it is another expression
}

// NameKind says what a name that the user can set stands for.
type NameKind uint8

// The kinds of name that a job can give a value.
const (
	NameParam NameKind = iota + 1
	NameDimension
	NameInput
)

// NameInfo describes a param, a dimension or an input.
type NameInfo struct {
	Name        string
	Kind        NameKind
	AlwaysFloat bool      // a param with a float default
	Required    bool      // a param with no default, or an input
	Input       InputInfo // for NameInput
}

// Dims returns how many dimensions a kernel's launch has.
func (n *Node) Dims() int { return len(n.global) }

// OneItem reports whether a kernel's launch is written as one work-item.
func (n *Node) OneItem() bool {
	return !slices.ContainsFunc(n.global, func(x *Expr) bool { return strings.TrimSpace(x.text) != "1" })
}

// ReadsDst reports whether a fill's or a copy's expressions read the array that it writes.
func (n *Node) ReadsDst() bool { return slices.Contains(n.scalarReads, n.Dst.Array) }

// sizes lists the expressions that give launch sizes, local memory, ranges and passes.
func (n *Node) sizes() []*Expr {
	all := slices.Concat(n.global, n.local, n.offset, n.bounds, []*Expr{n.Dst.from, n.Dst.to, n.Src.from, n.Src.to})
	for _, a := range n.Args {
		all = append(all, a.shape...)
		all = append(all, a.from)
	}
	return slices.DeleteFunc(all, func(x *Expr) bool { return x == nil })
}

// values lists the node's other expressions.
func (n *Node) values() []*Expr {
	all := []*Expr{n.If, n.Value, n.Until}
	for _, a := range n.Args {
		all = append(all, a.Values...)
	}
	return slices.DeleteFunc(all, func(x *Expr) bool { return x == nil })
}

// transfers reports whether the node copies Src to Dst.
func (n *Node) transfers() bool {
	return n.Kind == StepCopy || n.Kind == StepWrite || n.Kind == StepRead
}

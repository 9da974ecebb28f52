package graph

import "iter"

// A Plan is a checked graph. It is immutable and safe for concurrent use.
type Plan struct{}

// An Expr is a compiled expression. An Env evaluates it.
type Expr struct{ Pos Pos }

func (x *Expr) String() string { panic("pending") }

// Builder makes a Graph in Go.
type Builder struct{}

func New(name string) *Builder            { panic("pending") }
func (b *Builder) Build() (*Graph, error) { panic("pending") }

func Compile(g *Graph) (*Plan, error) { panic("pending") }

// Cache keeps the most recently used plans.
type Cache struct{}

func NewCache(plans int) *Cache                  { panic("pending") }
func (c *Cache) Compile(g *Graph) (*Plan, error) { panic("pending") }
func (c *Cache) Get(hash string) (*Plan, bool)   { panic("pending") }

// Hash is the hex SHA-256 of the graph's name and content.
func (g *Graph) Hash() string { panic("pending") }

func (p *Plan) Graph() *Graph         { panic("pending") }
func (p *Plan) Hash() string          { panic("pending") }
func (p *Plan) Text() string          { panic("pending") }
func (p *Plan) Mermaid() string       { panic("pending") }
func (p *Plan) Inputs() []InputInfo   { panic("pending") }
func (p *Plan) Outputs() []OutputInfo { panic("pending") }
func (p *Plan) Params() []NameInfo    { panic("pending") }
func (p *Plan) Arrays() []ArrayInfo   { panic("pending") }

// Nodes lists every step, nested ones and dead ones too: check kernel arguments against these.
func (p *Plan) Nodes() []*Node { panic("pending") }

// Sequential reports whether a step uses until or buffer[i], so that each job needs an Env of its own.
func (p *Plan) Sequential() bool                     { panic("pending") }
func (p *Plan) Lookup(name string) (NameInfo, error) { panic("pending") }
func (p *Plan) RawShape(input string, items int64, known map[string]Value) ([]int, error) {
	panic("pending")
}
func (p *Plan) FixedDim(input string, axis int) (int, bool) { panic("pending") }

// A Batch is consecutive jobs whose inputs have the same shapes.
type Batch struct {
	Count  int
	Params map[string][]Value
	Inputs map[string]Array
}

// A Group is a stretch of a batch whose jobs share options, shapes, launch sizes, offsets, local
// memory sizes, ranges and loop counts, or share a failure. Only scalar and vector arguments, lets and fill values vary in it.
type Group struct {
	First, Count             int
	Err                      error
	Options                  string  // with ${...} expanded; for Plan.Program
	Arrays                   []Array // type and shape of each of Plan.Arrays, without Data
	Outputs                  []Array // the same for Plan.Outputs
	OutputBytes, DeviceBytes int64   // per job; DeviceBytes counts every array, before reuse
}

func (p *Plan) Groups(b Batch) iter.Seq[Group] { panic("pending") }

// A Program is what the compiler is given.
type Program struct {
	Text    string   // -D options as #define lines, then the sources with #line; changes when a header does
	Options string   // allow-listed flags
	Headers []Header // if any: write them under a private folder F and add "-I F/"+Dir to Options
	Dir     string
	Hash    string // of all the above; a good name for F
}

// A Header is a file for the compiler. Path is relative, with slashes, and stays inside the folder.
type Header struct{ Path, Text string }

// Program returns the compiler's input for a Group's Options.
func (p *Plan) Program(options string) (Program, error) { panic("pending") }

// Access maps a kernel's name to which of its arguments it only reads. Anything missing may be written.
type Access map[string][]bool

// ScheduleOptions says what is known of the device.
type ScheduleOptions struct {
	ReadOnly Access
	Queues   int  // the most to use; 0 means 16
	NoReuse  bool // give each array storage of its own, so that a guard names one array
}

// A Schedule is the live steps of a plan, placed on in-order queues.
//
// Prepare Arrays, so that all queues see them; walk Tasks in order; wait for all queues; read the outputs.
type Schedule struct {
	Tasks  []Task
	Arrays []Placement // by index in Plan.Arrays
	Queues int         // Task.Queue is below this; folding them onto fewer (modulo) stays correct
	Events int         // Task.ID is below this
	Dead   []*Node     // steps that reach no output
}

// A Placement says what storage an array needs.
type Placement struct {
	Used    bool // else it needs no storage, and an input no upload
	Owner   int  // the array whose storage it takes over (same type and shape), or itself
	Zero    bool // storage must be zeroed before the first task
	Written bool // a task may change its storage, also under a swapped name
}

// A Task is a node on a queue. To run it: make Queue wait for the events of Waits, zero the arrays of
// Clear, do the node (a buffer[i] is a blocking read on Queue), and if Signal keep an event under ID.
// Let, swap, barrier and marker enqueue nothing of their own, but still wait and signal.
// A loop runs Body once a pass; Body starts and ends on the loop's Queue, where Until is read.
type Task struct {
	Node   *Node // nil for the fork and join of a loop body with several queues
	ID     int
	Queue  int
	After  []int // IDs of the tasks of this block that it depends on, for the critical path
	Waits  []int // IDs of tasks on other queues to wait for
	Signal bool
	Clear  []int
	Body   []Task
}

func (p *Plan) Schedule(opts ScheduleOptions) *Schedule { panic("pending") }
func (s *Schedule) Text() string                        { panic("pending") }
func (s *Schedule) Mermaid() string                     { panic("pending") }

// An Env holds the values of some jobs of one Group while their steps are walked. Jobs are numbered
// from 0 within it. It is for one goroutine. Errors are *Error; one that arises with several jobs may be
// only one job's (deep in a long loop), so run them again singly.
type Env struct {
	// Read answers buffer[i] with the element at a checked flat index. The array is already passed through Storage.
	Read func(array int, index int64) (Value, error)
}

// A Launch is a kernel's sizes. Unused dimensions have Global 1, Offset 0 and, with HasLocal, Local 1.
type Launch struct {
	Dims                  int
	Global, Local, Offset [3]int
	HasLocal              bool
}

// Empty reports whether the launch is skipped.
func (l Launch) Empty() bool { return l.Global[0] == 0 || l.Global[1] == 0 || l.Global[2] == 0 }

// A Loop is an evaluated range.
type Loop struct {
	Start, Step, Passes int64
}

func (p *Plan) NewEnv() *Env { panic("pending") }

// Bind starts count jobs of b from first, all of one Group, and undoes swaps. An Env can be bound again and again.
func (e *Env) Bind(b Batch, first, count int) error { panic("pending") }

// Varies reports whether x may differ between the bound jobs.
func (e *Env) Varies(x *Expr) bool { panic("pending") }

// Eval returns x for one job. Convert it with Type.Put.
func (e *Env) Eval(x *Expr, job int) (Value, error) { panic("pending") }

// Column writes x as type t for every bound job, stride bytes apart: the fast way to fill a table of scalars.
func (e *Env) Column(x *Expr, t Type, dst []byte, stride int) error { panic("pending") }
func (e *Env) Launch(n *Node) (Launch, error)                       { panic("pending") }
func (e *Env) LocalBytes(a Arg) (int64, error)                      { panic("pending") }

// Range returns a region's bounds in elements.
func (e *Env) Range(r Region) (first, count int64, err error) { panic("pending") }

// Copy returns the bounds in elements of a copy, write or read. They are equally long and do not overlap.
func (e *Env) Copy(n *Node) (dst, src, count int64, err error) { panic("pending") }

// Fill writes one job's elements of a fill to dst, starting at flat index first. Unless the node is
// Indexed they are all alike, and a dst of one element gives the pattern.
func (e *Env) Fill(n *Node, job int, first int64, dst []byte) error { panic("pending") }
func (e *Env) Let(n *Node) error                                    { panic("pending") }
func (e *Env) Swap(n *Node)                                         { panic("pending") }

// Storage returns the array whose storage a name stands for after the swaps so far.
func (e *Env) Storage(array int) int      { panic("pending") }
func (e *Env) Loop(n *Node) (Loop, error) { panic("pending") }

// Pass sets the loop's variable for a pass, counted from 0.
func (e *Env) Pass(n *Node, l Loop, pass int64) { panic("pending") }

// Until reports whether the loop ends after this pass. It is false where there is no until.
func (e *Env) Until(n *Node) (bool, error) { panic("pending") }

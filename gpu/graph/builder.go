package graph

import (
	"fmt"
	"io/fs"
	"slices"
	"strings"
)

// A Builder makes a [Graph] in Go. Types, expressions and steps are written as in
// a job file. Its methods return the Builder, and Build reports any fault.
type Builder struct {
	graph  Graph
	files  Files
	unread []int // the sources that are only a name so far
}

// New starts a graph. The name appears in errors, plans and traces.
func New(name string) *Builder { return &Builder{graph: Graph{Version: Version, Name: name}} }

// Code adds OpenCL C text. Sources are joined in the order that they are added.
func (b *Builder) Code(text string) *Builder {
	name := fmt.Sprintf("code%d.cl", len(b.graph.Sources)+1)
	b.graph.Sources = append(b.graph.Sources, Source{Name: name, Text: strings.TrimPrefix(text, "\ufeff")})
	return b
}

// Source adds OpenCL C files, which Build reads with their headers.
func (b *Builder) Source(paths ...string) *Builder {
	for _, path := range paths {
		b.unread = append(b.unread, len(b.graph.Sources))
		b.graph.Sources = append(b.graph.Sources, Source{Name: path})
	}
	return b
}

// FS makes Build read sources and headers from fsys, such as an embed.FS, in
// place of the disk.
func (b *Builder) FS(fsys fs.FS) *Builder {
	b.files.FS = fsys
	return b
}

// Include adds folders for #include, besides each source's own.
func (b *Builder) Include(folders ...string) *Builder {
	b.files.Include = append(b.files.Include, folders...)
	return b
}

// Options adds compiler options, in which ${...} is an expression.
func (b *Builder) Options(options string) *Builder {
	b.graph.Options.Text = strings.TrimSpace(b.graph.Options.Text + " " + options)
	return b
}

// Param declares a scalar. With an empty default, each job must give it a value.
func (b *Builder) Param(name, defaultValue string) *Builder {
	return b.declare(&b.graph.Params, name, defaultValue)
}

// Input declares an array that jobs give, such as "float[h, w]".
func (b *Builder) Input(name, arrayType string) *Builder {
	return b.declare(&b.graph.Inputs, name, arrayType)
}

// Buffer declares a device array, which is all zero at the start of each job.
func (b *Builder) Buffer(name, arrayType string) *Builder {
	return b.declare(&b.graph.Buffers, name, arrayType)
}

// Tiles lets a run cut its arrays along a dimension. The halo is how far the steps read along it, such as "radius" or "0".
func (b *Builder) Tiles(dimension, halo string) *Builder {
	return b.declare(&b.graph.Tiles, dimension, halo)
}

func (b *Builder) declare(list *[]Decl, name, value string) *Builder {
	*list = append(*list, Decl{Text{Text: name}, Text{Text: value}})
	return b
}

// Require adds conditions on each job's values.
func (b *Builder) Require(conditions ...string) *Builder {
	b.graph.Require = appendTexts(b.graph.Require, conditions)
	return b
}

// Needs keeps jobs to devices of a type, such as "gpu", or with an extension,
// such as "cl_khr_fp64".
func (b *Builder) Needs(needs ...string) *Builder {
	b.graph.Needs = append(b.graph.Needs, needs...)
	return b
}

// Steps adds steps, which mean what they would mean run in this order.
func (b *Builder) Steps(steps ...Step) *Builder {
	b.graph.Steps = append(b.graph.Steps, steps...)
	return b
}

// Output adds what to return, such as "y", "picture.png" or "total = sum(hist)".
func (b *Builder) Output(names ...string) *Builder {
	b.graph.Outputs = appendTexts(b.graph.Outputs, names)
	return b
}

func appendTexts(texts []Text, more []string) []Text {
	for _, text := range more {
		texts = append(texts, Text{Text: text})
	}
	return texts
}

// Build reads the sources and their headers, and checks the graph. The Builder
// can go on being used.
func (b *Builder) Build() (*Graph, error) {
	if err := b.graph.withinLimits(); err != nil {
		return nil, err
	}
	g := b.graph.clone()
	for _, i := range b.unread {
		var err error
		g.Sources[i], err = b.files.Read(g.Sources[i].Name)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", g.origin(), err)
		}
	}
	for _, folder := range b.files.Include {
		if _, err := b.files.Stat(folder); err != nil {
			return nil, fmt.Errorf("%s: include folder: %w", g.origin(), err)
		}
	}
	if err := b.files.Attach(g); err != nil {
		return nil, err
	}
	if _, err := Compile(g); err != nil {
		return nil, err
	}
	return g, nil
}

func step(kind StepKind, text string) Step { return Step{Kind: kind, Text: Text{Text: text}} }

// Kernel launches a kernel, as in Kernel("blur(src, dst, w, h)", "w, h").
func Kernel(call, global string) Step {
	s := step(StepKernel, call)
	s.Global.Text = global
	return s
}

// Fill sets elements: "hist = 0", "hist[a:b] = 0", "mask[k] = 1" or "idx[i] = 2 * i for i".
func Fill(assignment string) Step { return step(StepFill, assignment) }

// Copy copies on the device: "next = grid" or "b[0:n] = a[k:k+n]".
func Copy(assignment string) Step { return step(StepCopy, assignment) }

// Swap exchanges two names of one type and shape.
func Swap(a, b string) Step { return step(StepSwap, a+", "+b) }

// Let names a scalar for the rest of its block: "mean = sums[0] / n".
func Let(assignment string) Step { return step(StepLet, assignment) }

// For repeats its body: For("t in range(passes)", ...).
func For(header string, body ...Step) Step {
	s := step(StepFor, header)
	s.Steps = body
	return s
}

// Write puts an input, as the job gave it, into an array at this point of the
// steps: "work = x" or "work[0:n] = x[k:k+n]". Only writes may use that input.
func Write(assignment string) Step { return step(StepWrite, assignment) }

// Read takes an array, as it is at this point of the steps, into an output:
// "before = work" or "history[t:t+1] = sum". The left side is a new name or a
// buffer. It must be listed as an output, and only reads may use it.
func Read(assignment string) Step { return step(StepRead, assignment) }

// Barrier makes every later step of its block wait for every earlier one.
func Barrier() Step { return step(StepBarrier, "") }

// Marker is a point that other steps can wait for. It is reached when the steps
// of its WithAfter have ended or, with none, all earlier steps of its block.
func Marker(id string) Step { return step(StepMarker, "").WithID(id) }

// WithID names the step in plans, profiles, traces and WithAfter.
func (s Step) WithID(id string) Step {
	s.ID.Text = id
	return s
}

// WithIf skips the step in the jobs and passes for which the condition is false. A Let then gives zero.
func (s Step) WithIf(condition string) Step {
	s.If.Text = condition
	return s
}

// WithLocal sets a kernel's work-group size.
func (s Step) WithLocal(sizes string) Step {
	s.Local.Text = sizes
	return s
}

// WithOffset sets a kernel's global offset.
func (s Step) WithOffset(sizes string) Step {
	s.Offset.Text = sizes
	return s
}

// WithUntil ends a loop after the first pass that makes the condition true.
func (s Step) WithUntil(condition string) Step {
	s.Until.Text = condition
	return s
}

// WithAfter makes the step wait for others of its block, besides those that its
// arrays make it wait for.
func (s Step) WithAfter(ids ...string) Step {
	s.After = appendTexts(slices.Clip(s.After), ids)
	return s
}

// Package jobfile reads a YAML job file, with its sources and headers, into a
// graph. It knows the file's layout; gpu/graph reads the text of its entries.
package jobfile

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/disk"
)

// Load reads and checks the job file at path. The graph knows the file by its
// base name alone, so it is the same from any folder.
func Load(path string) (*graph.Graph, error) { return LoadIn("", path) }

// LoadIn is Load for a path that was typed in another folder than the working one.
func LoadIn(base, path string) (*graph.Graph, error) {
	file, err := os.Open(disk.From(base, path))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxFileBytes+1))
	if err != nil {
		return nil, err
	}
	name := filepath.Base(path)
	g, err := parse(name, data, graph.Files{Dir: disk.From(base, filepath.Dir(path))})
	if fault, ok := errors.AsType[*graph.Error](err); ok && fault.Pos.File == name {
		fault.Pos.File = path
	}
	return g, err
}

// Parse is Load for the text of a job file. Errors call it name, and its sources are found from dir.
func Parse(name string, text []byte, dir string) (*graph.Graph, error) {
	return parse(name, text, graph.Files{Dir: dir})
}

var (
	topKeys   = []string{"name", "source", "code", "include", "options", "needs", "params", "require", "inputs", "buffers", "tiles", "steps", "outputs"}
	stepKinds = []graph.StepKind{graph.StepKernel, graph.StepFill, graph.StepCopy, graph.StepSwap, graph.StepLet, graph.StepFor}
	// stepKeys holds the keys that go with a kind of step, besides its own, id and if.
	stepKeys = map[graph.StepKind][]string{graph.StepKernel: {"global", "local", "offset"}, graph.StepFor: {"steps", "until"}}
)

func parse(name string, data []byte, files graph.Files) (*graph.Graph, error) {
	d, root := open(name, data)
	return d.graph(root, files)
}

func (d *document) graph(root *yaml.Node, files graph.Files) (*graph.Graph, error) {
	if d.err != nil {
		return nil, d.err
	}
	top := d.fields(root, "a job file", topKeys)
	g := &graph.Graph{
		Version: graph.Version,
		Name:    strings.TrimSuffix(d.name, filepath.Ext(d.name)),
		File:    d.name,
		Keys:    d.keys,
		Options: d.joined(top["options"], " "),
		Needs:   d.needs(top["needs"]),
		Params:  d.declarations(top["params"], "params"),
		Require: d.list(top["require"]),
		Inputs:  d.declarations(top["inputs"], "inputs"),
		Buffers: d.declarations(top["buffers"], "buffers"),
		Tiles:   d.declarations(top["tiles"], "tiles"),
		Steps:   d.steps(top["steps"], 0),
		Outputs: d.outputs(top["outputs"]),
	}
	if title := d.text(top["name"]).Text; title != "" {
		g.Name = strings.TrimSpace(title)
	}
	if top["outputs"] == nil {
		d.failf(root, "a job file needs outputs")
	}
	for _, folder := range d.items(top["include"]) {
		name := slashed(d.text(folder).Text)
		if info, err := files.Stat(name); err != nil || !info.IsDir() {
			d.failf(folder, "there is no folder %q; %s", name, whyMissing(name))
		}
		files.Include = append(files.Include, name)
	}
	g.Sources = d.sources(top["source"], top["code"], files)
	if d.err != nil {
		return nil, d.err
	}
	if err := files.Attach(g); err != nil {
		return nil, err
	}
	if _, err := graph.Compile(g); err != nil {
		return nil, err
	}
	return g, nil
}

func (d *document) needs(n *yaml.Node) (needs []string) {
	for _, item := range d.items(n) {
		need := d.text(item).Text
		if err := graph.CheckNeed(need); err != nil {
			d.failf(item, "%v", err)
		}
		needs = append(needs, need)
	}
	return needs
}

// slashed lets a path written on Windows work anywhere.
func slashed(path string) string { return strings.ReplaceAll(path, `\`, "/") }

// sources puts the code after the files, whose functions it may then call.
func (d *document) sources(source, code *yaml.Node, files graph.Files) (sources []graph.Source) {
	size := 0
	for _, item := range d.items(source) {
		name := slashed(d.text(item).Text)
		s, err := files.Read(name)
		size += len(s.Text)
		switch {
		case strings.ContainsAny(name, "\n{"):
			d.failf(item, "source names a file; for inline text write code: |")
		case errors.Is(err, os.ErrNotExist):
			d.failf(item, "there is no file %q; %s", name, whyMissing(name))
		case err != nil:
			d.failf(item, "%v", err)
		case size > graph.MaxSourceBytes || len(sources) == graph.MaxSourceFiles:
			d.failf(item, "%v", graph.ErrSourceLimit)
		}
		if d.err != nil {
			return nil
		}
		sources = append(sources, s)
	}
	if code != nil {
		text := d.text(code)
		if code.Style&yaml.FoldedStyle != 0 {
			d.failf(code, "write code: | to keep the lines of the code; > joins them")
		}
		own := graph.Source{Name: d.name, Line: text.Line - 1, Text: text.Text}
		if d.keys != nil {
			own.Name, own.Line = d.name+"['code']", 0
		}
		sources = append(sources, own)
	}
	return sources
}

func (d *document) declarations(n *yaml.Node, what string) (decls []graph.Decl) {
	for i, e := range d.entries(n, what) {
		decl := graph.Decl{Name: d.text(e.key), Value: d.text(e.value)}
		// In { }, YAML ends a value at any comma.
		if i > 0 && decl.Value.Text == "" && strings.IndexAny(decl.Name.Text, "0123456789") == 0 {
			d.failf(e.key, "%s,%s has a decimal comma; write %[1]s.%[2]s", decls[i-1].Value.Text, decl.Name.Text)
		}
		if what == "params" && (decl.Value.Text == "null" || decl.Value.Text == "~") {
			decl.Value.Text = ""
		}
		decls = append(decls, decl)
	}
	return decls
}

// outputs also takes names with commas between them and no [ ].
func (d *document) outputs(n *yaml.Node) (outputs []graph.Text) {
	for _, item := range d.items(n) {
		t := d.text(item)
		if strings.Contains(t.Text, "=") { // its commas are a table's
			outputs = append(outputs, t)
			continue
		}
		for part := range strings.SplitSeq(t.Text, ",") {
			name := strings.TrimLeft(part, " ")
			outputs = append(outputs, graph.Text{Text: name, Line: t.Line, Col: t.Col + len(part) - len(name)})
			t.Col += len(part) + 1
		}
	}
	return outputs
}

func (d *document) steps(n *yaml.Node, depth int) (steps []graph.Step) {
	n = d.resolve(n)
	if absent(n) {
		return nil
	}
	if n.Kind != yaml.SequenceNode {
		d.failf(n, `steps is a list: start each step with "- "`)
	}
	if depth > graph.MaxNesting {
		d.failf(n, "loops nest more than %d deep", graph.MaxNesting)
	}
	for _, item := range n.Content {
		if d.err != nil {
			return nil
		}
		steps = append(steps, d.step(item, depth))
	}
	return steps
}

func (d *document) step(n *yaml.Node, depth int) graph.Step {
	fields := d.fields(n, "a step", allStepKeys())
	var kind graph.StepKind
	for _, k := range stepKinds {
		if value := fields[k.String()]; value != nil && kind != 0 {
			d.failf(value, `this step is both a %s and a %s; start each step with "- "`, kind, k)
		} else if value != nil {
			kind = k
		}
	}
	if kind == 0 {
		d.failf(n, "a step needs one of the keys %v%s", stepKinds, hintForBlock(fields))
	}
	for _, owner := range stepKinds {
		for _, key := range stepKeys[owner] {
			if fields[key] != nil && owner != kind {
				d.failf(fields[key], "%s goes with a %s, and this step is a %s; check its indentation", key, owner, kind)
			} else if fields[key] != nil && absent(fields[key]) {
				d.failf(fields[key], "%s has no value", key)
			}
		}
	}
	if condition := fields["if"]; condition != nil && d.text(condition).Text == "" {
		d.failf(condition, "if has no value")
	}
	return graph.Step{
		Kind:   kind,
		Text:   d.joined(fields[kind.String()], ", "),
		ID:     d.text(fields["id"]),
		If:     d.text(fields["if"]),
		Global: d.joined(fields["global"], ", "),
		Local:  d.joined(fields["local"], ", "),
		Offset: d.joined(fields["offset"], ", "),
		Until:  d.text(fields["until"]),
		Steps:  d.steps(fields["steps"], depth+1),
	}
}

// hintForBlock is for a condition that was written as a step, with others under it.
func hintForBlock(fields map[string]*yaml.Node) string {
	if fields["if"] == nil {
		return ""
	}
	return `; if goes on each step, or on a loop of one pass, as in "for: once in range(1)"`
}

var allStepKeys = sync.OnceValue(func() []string {
	keys := []string{"id", "if"}
	for _, kind := range stepKinds {
		keys = slices.Concat(keys, []string{kind.String()}, stepKeys[kind])
	}
	return keys
})

// whyMissing gives the likely reason that a path in a job file names nothing.
func whyMissing(path string) string {
	if strings.ContainsRune(path, utf8.RuneError) {
		return "its accents were lost, so save the job file as UTF-8"
	}
	return "paths are relative to the job file"
}

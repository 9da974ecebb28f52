package jobfile

import (
	"errors"
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/clfleet/clfleet/gpu/graph"
)

// Unpack turns a graph into a job file with its sources and headers. It returns the
// text of each by a relative path that stays inside its folder, and the job file's path.
func Unpack(g *graph.Graph) (files map[string]string, jobFile string, err error) {
	plain := *g
	plain.Buffers = slices.Clone(g.Buffers)
	plain.Steps = plainSteps(&plain, g.Steps)
	if _, err := graph.Compile(&plain); err != nil {
		return nil, "", fmt.Errorf("a job file cannot say what the graph does: %w", err)
	}
	u := &unpacker{graph: g, files: map[string]string{}}
	var sources []string
	for i, s := range g.Sources {
		name := relative(s.Name)
		if _, taken := u.files[name]; taken || s.Name == g.File || path.Ext(name) == "" {
			name = path.Join(path.Dir(name), fmt.Sprintf("code-%d.cl", i+1))
		}
		u.add(name, s)
		sources = append(sources, name)
	}
	for _, h := range g.Headers {
		u.add(relative(h.Name), h)
	}
	text, err := yaml.Marshal(describe(&plain, sources))
	if err != nil {
		return nil, "", err
	}
	u.put("job.yaml", string(text))

	// The job file goes deep enough for the names that start with "..".
	home := ""
	for name := range u.files {
		for !filepath.IsLocal(path.Join(home, name)) && len(home) < 1024 {
			home += "job/"
		}
	}
	files = map[string]string{}
	for name, text := range u.files {
		placed := path.Join(home, name)
		if _, taken := files[placed]; taken || !filepath.IsLocal(placed) {
			return nil, "", fmt.Errorf("the source %q has no place in a folder", name)
		}
		files[placed] = text
	}
	return files, home + "job.yaml", u.err
}

type unpacker struct {
	graph *graph.Graph
	files map[string]string // by the path from the job file
	err   error
}

// relative puts absolute names in a folder of their own.
func relative(name string) string {
	name = slashed(name)
	if path.IsAbs(name) || strings.Index(name, ":/") == 1 {
		return path.Join("root", path.Clean("/"+strings.Replace(name, ":", "", 1)))
	}
	return path.Clean(name)
}

func (u *unpacker) put(name, text string) {
	if old, taken := u.files[name]; taken && old != text {
		u.err = errors.Join(u.err, fmt.Errorf("two different sources are called %q", name))
	}
	u.files[name] = text
}

// add writes a file. Where it includes a header that lay in another folder, a line beside it leads there.
func (u *unpacker) add(name string, s graph.Source) {
	u.put(name, s.Text)
	for _, include := range s.Includes {
		beside, header := path.Join(path.Dir(name), slashed(include.Name)), relative(u.graph.Headers[include.Header].Name)
		if beside == header {
			continue
		}
		deep := strings.Repeat("/job", strings.Count(beside+header, "../"))
		way, err := filepath.Rel(path.Join("/", deep, path.Dir(beside)), path.Join("/", deep, header))
		u.err = errors.Join(u.err, err)
		u.put(beside, `#include "`+filepath.ToSlash(way)+"\"\n")
	}
}

// describe is the job file's YAML.
func describe(g *graph.Graph, sources []string) *yaml.Node {
	return mapping(
		entry{scalar("name"), scalar(g.Name)},
		entry{scalar("source"), sequence(sources, scalar)},
		entry{scalar("options"), textNode(g.Options)},
		entry{scalar("needs"), sequence(g.Needs, scalar)},
		entry{scalar("params"), declarationsNode(g.Params)},
		entry{scalar("require"), sequence(g.Require, textNode)},
		entry{scalar("inputs"), declarationsNode(g.Inputs)},
		entry{scalar("buffers"), declarationsNode(g.Buffers)},
		entry{scalar("tiles"), declarationsNode(g.Tiles)},
		entry{scalar("steps"), sequence(g.Steps, stepNode)},
		entry{scalar("outputs"), sequence(g.Outputs, textNode)},
	)
}

// plainSteps rewrites the steps that only Go has. It gives g a buffer for each name that a read makes.
func plainSteps(g *graph.Graph, steps []graph.Step) (plain []graph.Step) {
	for _, s := range steps {
		switch s.Kind {
		case graph.StepBarrier, graph.StepMarker:
			continue
		case graph.StepWrite, graph.StepRead:
			s.Kind = graph.StepCopy
			dst, src, _ := strings.Cut(strings.ReplaceAll(s.Text.Text, " ", ""), "=")
			arrays := slices.Concat(g.Inputs, g.Buffers)
			find := func(name string) int {
				return slices.IndexFunc(arrays, func(d graph.Decl) bool { return d.Name.Text == name })
			}
			if like := find(src); like >= 0 && find(dst) < 0 && !strings.Contains(dst, "[") {
				g.Buffers = append(g.Buffers, graph.Decl{Name: graph.Text{Text: dst}, Value: arrays[like].Value})
			}
		}
		s.Steps = plainSteps(g, s.Steps)
		plain = append(plain, s)
	}
	return plain
}

func stepNode(s graph.Step) *yaml.Node {
	return mapping(
		entry{scalar(s.Kind.String()), textNode(s.Text)},
		entry{scalar("id"), textNode(s.ID)},
		entry{scalar("if"), textNode(s.If)},
		entry{scalar("global"), textNode(s.Global)},
		entry{scalar("local"), textNode(s.Local)},
		entry{scalar("offset"), textNode(s.Offset)},
		entry{scalar("steps"), sequence(s.Steps, stepNode)},
		entry{scalar("until"), textNode(s.Until)},
	)
}

func declarationsNode(decls []graph.Decl) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	for _, d := range decls {
		n.Content = append(n.Content, textNode(d.Name), textNode(d.Value))
	}
	return n
}

// mapping leaves out the entries whose values are empty.
func mapping(entries ...entry) *yaml.Node {
	n := &yaml.Node{Kind: yaml.MappingNode}
	for _, e := range entries {
		if e.value.Value != "" || len(e.value.Content) > 0 {
			n.Content = append(n.Content, e.key, e.value)
		}
	}
	return n
}

func sequence[T any](items []T, node func(T) *yaml.Node) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode}
	for _, item := range items {
		n.Content = append(n.Content, node(item))
	}
	return n
}

func textNode(t graph.Text) *yaml.Node { return scalar(t.Text) }

func scalar(text string) *yaml.Node { return &yaml.Node{Kind: yaml.ScalarNode, Value: text} }

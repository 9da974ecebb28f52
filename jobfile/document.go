package jobfile

import (
	"errors"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"
	"go.yaml.in/yaml/v4/plugin/loaderlimits"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/clfleet/clfleet/gpu/graph"
)

// The limits of a job file. docs/job-file.md states them.
const (
	maxFileBytes = 4 << 20
	maxDepth     = 64
	// maxIndicators bounds the nodes that YAML can make of a file, before it makes
	// them: each needs one of a few characters.
	maxIndicators = 250_000
	// maxVisits bounds the nodes read, with every use of an alias counted anew.
	maxVisits = 1_000_000
)

// A document reads YAML nodes as text with positions. It keeps its first error,
// after which every node is absent.
type document struct {
	name   string
	runes  []rune
	starts []int        // of each line, in runes
	keys   []graph.Text // as in a Graph
	visits int
	bytes  int
	err    error
}

// open parses a job file and returns its top node.
func open(name string, data []byte) (*document, *yaml.Node) {
	d := &document{name: name, starts: []int{0}}
	whole := graph.Pos{File: name}
	if len(data) > maxFileBytes {
		d.err = whole.Errorf("the job file is larger than the limit of %d MiB", maxFileBytes>>20)
		return d, nil
	}
	text, _, err := transform.String(unicode.BOMOverride(unicode.UTF8.NewDecoder()), string(data))
	d.runes = []rune(text)
	indicators := 0
	for i, r := range d.runes {
		switch r {
		case '\r', '\n', '\u0085', '\u2028', '\u2029': // YAML's line ends
			if r != '\r' || i+1 == len(d.runes) || d.runes[i+1] != '\n' {
				d.starts = append(d.starts, i+1)
			}
		case ',', ':', '-', '?', '[', '{':
			indicators++
		}
	}
	switch {
	case err != nil:
		d.err = whole.Errorf("%v", err)
	case strings.ContainsRune(text, 0):
		d.err = whole.Errorf("the job file has NUL bytes; save it as UTF-8, or as UTF-16 with a byte order mark")
	case indicators > maxIndicators:
		d.err = whole.Errorf("the job file has more than the limit of %d separators (, : - ? [ {); use loops, and move long code to a source file", maxIndicators)
	default:
		return d, d.root(text)
	}
	return d, nil
}

func (d *document) root(text string) *yaml.Node {
	var first, second yaml.Node
	err := loadTwo(text, &first, &second)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
		d.err = d.syntaxError(err)
	case len(first.Content) == 0 || absent(first.Content[0]):
		d.err = graph.Pos{File: d.name}.Errorf("the job file is empty; a usual one has source, inputs, steps and outputs")
	case len(second.Content) > 0 && !absent(second.Content[0]):
		d.failf(second.Content[0], "a job file holds one YAML document, and a second starts here")
	default:
		return first.Content[0]
	}
	return nil
}

// loadTwo reads the first two documents of a text, or ends with io.EOF.
func loadTwo(text string, first, second *yaml.Node) error {
	loader, err := yaml.NewLoader(strings.NewReader(text), yaml.WithPlugin(loaderlimits.New(loaderlimits.DepthValue(maxDepth))))
	if err != nil {
		return err
	}
	if err := loader.Load(first); err != nil {
		return err
	}
	return loader.Load(second)
}

// line returns a line of the file, counted from 1.
func (d *document) line(number int) []rune {
	switch {
	case number < 1 || number > len(d.starts):
		return nil
	case number == len(d.starts):
		return d.runes[d.starts[number-1]:]
	default:
		return d.runes[d.starts[number-1]:d.starts[number]]
	}
}

// syntaxError adds the usual cause to what YAML says.
func (d *document) syntaxError(err error) error {
	fault, ok := errors.AsType[*yaml.LoadError](err)
	if !ok {
		return graph.Pos{File: d.name}.Errorf("%v", err)
	}
	at := graph.Pos{File: d.name, Line: fault.Mark.Line, Col: fault.Mark.Column}
	line := string(d.line(at.Line))
	indent := line[:len(line)-len(strings.TrimLeft(line, " \t-"))]
	if tab := strings.IndexByte(indent, '\t'); tab >= 0 {
		at.Col = tab + 1
		return at.Errorf("a tab indents this line, and YAML takes only spaces")
	}
	hint := ""
	switch message := fault.Message + " " + fault.ContextMsg; {
	case strings.Contains(message, "depth"):
		return at.Errorf("the job file nests more than the limit of %d levels", maxDepth)
	case strings.HasPrefix(line, "```"):
		hint = "; remove the Markdown fence around the text"
	case strings.Contains(string(d.line(at.Line-1))+line, "\u00a0"):
		hint = "; this line or the one above has a no-break space, so type its spaces again"
	case strings.Contains(message, "tag"):
		hint = "; YAML takes a leading ! for a tag, so put the expression in quotes"
	case strings.Contains(message, "flow"):
		hint = "; inside [ ] or { }, put quotes around text that has brackets or a colon"
	case strings.Contains(message, "mapping values"):
		hint = `; check the indentation, and put quotes around text that has ": " in it`
	case strings.Contains(message, "block"):
		hint = "; check the indentation"
	}
	return at.Errorf("%s%s", fault.Message, hint)
}

func (d *document) failf(n *yaml.Node, format string, args ...any) {
	if d.err == nil {
		d.err = graph.Pos{File: d.name, Line: n.Line, Col: n.Column}.Among(d.keys).Errorf(format, args...)
	}
}

func absent(n *yaml.Node) bool {
	return n == nil || n.Kind == yaml.ScalarNode && n.Value == "" && n.Style == 0
}

// written returns the file from where n starts to the end of that line.
func (d *document) written(n *yaml.Node) []rune {
	line := d.line(n.Line)
	return line[min(max(n.Column-1, 0), len(line)):]
}

// resolve follows an alias and refuses a tag.
func (d *document) resolve(n *yaml.Node) *yaml.Node {
	if n == nil || d.err != nil {
		return nil
	}
	at := n
	if n.Kind == yaml.AliasNode {
		n = n.Alias
	}
	// YAML keeps no trace of a lone !, which would turn "! done" into "done".
	if text := d.written(n)[d.anchorWidth(n):]; n.Style&yaml.TaggedStyle != 0 || len(text) > 0 && text[0] == '!' {
		d.failf(n, `YAML takes a leading ! for a tag; put the expression in quotes, as in "!done"`)
	}
	d.visits++
	d.bytes += len(n.Value)
	if d.visits > maxVisits || d.bytes > 2*maxFileBytes {
		d.failf(at, "aliases expand the job file past the limit of %d values or %d MiB", maxVisits, 2*maxFileBytes>>20)
	}
	if d.err != nil {
		return nil
	}
	return n
}

// anchorWidth returns how many runes "&name " takes at the start of n.
func (d *document) anchorWidth(n *yaml.Node) int {
	if n.Anchor == "" {
		return 0
	}
	text := d.written(n)
	width := min(1+utf8.RuneCountInString(n.Anchor), len(text))
	for width < len(text) && width < 256 && text[width] == ' ' {
		width++
	}
	return width
}

// text returns a scalar as it was written, not as YAML would type it.
func (d *document) text(n *yaml.Node) graph.Text {
	n = d.resolve(n)
	if n == nil {
		return graph.Text{}
	}
	t := graph.Text{Text: n.Value, Line: n.Line, Col: n.Column + d.anchorWidth(n)}
	switch {
	case n.Kind != yaml.ScalarNode:
		d.failf(n, `expected one value here, not a list or mapping; put quotes around text that starts with [ or { or has ": " in it`)
	case n.Style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0:
		t.Line++
		t.Col = 1 + slices.IndexFunc(d.line(t.Line), func(r rune) bool { return r != ' ' })
	case n.Style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0:
		t.Col++
	}
	return t
}

// items returns the elements of a list, or a lone value as a list of one.
func (d *document) items(n *yaml.Node) []*yaml.Node {
	n = d.resolve(n)
	switch {
	case absent(n):
		return nil
	case n.Kind == yaml.SequenceNode:
		return n.Content
	default:
		return []*yaml.Node{n}
	}
}

// joined returns a value, or the values of a list with sep between them.
func (d *document) joined(n *yaml.Node, sep string) graph.Text { return d.join(d.items(n), sep) }

func (d *document) join(items []*yaml.Node, sep string) (first graph.Text) {
	parts := make([]string, len(items))
	for i, item := range items {
		t := d.text(item)
		parts[i] = t.Text
		if i == 0 {
			first = t
		}
	}
	first.Text = strings.Join(parts, sep)
	return first
}

// list returns a list of expressions. In [ ], YAML also cuts at the commas of
// min(a, b), so pieces are joined until their parentheses close.
func (d *document) list(n *yaml.Node) (texts []graph.Text) {
	items := d.items(n)
	start, open := 0, 0
	for i, item := range items {
		t := d.text(item)
		if i > 0 && open == 0 && t.Text != "" && strings.Trim(t.Text, "0123456789") == "" && item.Line == items[i-1].Line {
			d.failf(item, "%s,%s looks like a decimal comma; write a point", items[i-1].Value, t.Text)
		}
		open += strings.Count(t.Text, "(") - strings.Count(t.Text, ")")
		if open <= 0 || i == len(items)-1 {
			texts = append(texts, d.join(items[start:i+1], ", "))
			start, open = i+1, 0
		}
	}
	return texts
}

type entry struct{ key, value *yaml.Node }

// entries returns a mapping's entries in order, then those that << merges in.
func (d *document) entries(n *yaml.Node, what string) []entry {
	var list []entry
	seen := map[string]bool{}
	// Each merge is a visit, so one that leads back to its own mapping ends too.
	for queue := []*yaml.Node{n}; len(queue) > 0; queue = queue[1:] {
		n = d.resolve(queue[0])
		if absent(n) {
			continue
		}
		if n.Kind != yaml.MappingNode {
			d.failf(n, `%s is written as "key: value" lines, with a space after each colon`, what)
			return nil
		}
		own := map[string]int{}
		for pair := range slices.Chunk(n.Content, 2) {
			key := d.text(pair[0])
			if line, twice := own[key.Text]; twice {
				d.failf(pair[0], "%s appears twice; the first is on line %d", key.Text, line)
			}
			own[key.Text] = key.Line
			if key.Text == "<<" {
				merged := d.items(pair[1])
				queue = append(queue, merged...)
				d.visits += len(merged)
			} else if !seen[key.Text] {
				seen[key.Text] = true
				list = append(list, entry{pair[0], pair[1]})
			}
		}
	}
	return list
}

// fields returns a mapping whose keys must be among the given ones.
func (d *document) fields(n *yaml.Node, what string, keys []string) map[string]*yaml.Node {
	fields := map[string]*yaml.Node{}
	for _, e := range d.entries(n, what) {
		key := d.text(e.key).Text
		if !slices.Contains(keys, key) && d.err == nil {
			d.failf(e.key, "unknown key %.60q in %s%s", key, what, graph.Suggest(key, keys))
		}
		fields[key] = e.value
	}
	return fields
}

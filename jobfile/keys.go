package jobfile

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/clfleet/clfleet/gpu/graph"
)

// maxPath bounds a path of keys, in characters.
const maxPath = 250

// ParseJSON is Parse for a job file that a program has made of maps and lists. Nobody
// sees its text, so errors name its keys, as in job['steps'][2]['global'].
func ParseJSON(name string, text []byte, dir string) (*graph.Graph, error) {
	d, root := open(name, text)
	if d.err == nil {
		d.keys = appendKeys([]graph.Text{}, root, "")
	}
	return d.graph(root, graph.Files{Dir: dir})
}

// appendKeys adds the path of everything in a node, with the place where that starts.
func appendKeys(keys []graph.Text, n *yaml.Node, path string) []graph.Text {
	add := func(start, value *yaml.Node, key string) {
		own := fmt.Sprintf("%.*s", maxPath, path+key)
		keys = appendKeys(append(keys, graph.Text{Text: own, Line: start.Line, Col: start.Column}), value, own)
	}
	if n.Kind == yaml.MappingNode {
		for pair := range slices.Chunk(n.Content, 2) {
			add(pair[0], pair[1], "['"+strings.Trim(fmt.Sprintf("%.60q", pair[0].Value), `"`)+"']")
		}
		return keys
	}
	for i, item := range n.Content {
		add(item, item, fmt.Sprintf("[%d]", i))
	}
	return keys
}

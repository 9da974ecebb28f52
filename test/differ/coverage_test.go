package differ

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

// usage is what some cases have used, as "kind of thing: its name".
type usage map[string]bool

func (u usage) note(kind string, names ...string) {
	for _, name := range names {
		u[kind+": "+name] = true
	}
}

var keyInYAML = regexp.MustCompile(`(?m)^[ -]*(\w+):`)

// add counts a case that is refused, or has no job that succeeds, only as such.
func (u usage) add(a *answer) {
	u.note("ending", string(a.ending()))
	u.note("failure", slices.Collect(maps.Values(a.failures()))...)
	if a.refusal != "" || len(a.succeeded()) == 0 {
		return
	}
	u.note("route", a.route.String())
	if a.alone {
		u.note("flag", "alone")
	}
	for _, match := range keyInYAML.FindAllStringSubmatch(a.yaml(), -1) {
		u.note("key", match[1])
	}
	for _, d := range a.arrays() {
		u.note("type", d.typ.name, strings.Split(d.typeText(), "(")[0])
	}
	for _, c := range a.columns {
		u.addColumn(a, c)
	}
	for _, s := range flatten(a.steps) {
		u.addStep(s)
	}
	for _, o := range a.outputs {
		u.note("format", o.format)
		for _, c := range o.contents {
			u.addContent(o, c)
		}
	}
}

func (u usage) addColumn(a *answer, c *column) {
	u.note("mode", string(c.mode))
	if c.mode != setMode {
		u.note("spelling", string(c.spelling))
	}
	if !c.isInput() {
		return
	}
	u.note("input", string(c.format))
	if c.stored != a.declaration(c.name).typ {
		u.note("input", "converted")
	}
	if slices.ContainsFunc(c.values, func(v value) bool { return !maps.Equal(v.sizes, c.values[0].sizes) }) {
		u.note("input", "unlike shapes")
	}
}

func (u usage) addStep(s *step) {
	u.note("kernel", s.kernel)
	if s.condition != nil {
		u.note("if", string(s.kind))
	}
	all := slices.Concat(s.global, s.bounds, []*expr{s.value, s.until, s.condition, s.target.from, s.target.to})
	for _, a := range s.args {
		u.note("argument", string(a.kind))
		all = append(all, a.values...)
	}
	for _, e := range all {
		e.has(func(part *expr) bool {
			u.note("operator", part.op)
			return false
		})
	}
}

func (u usage) addContent(o *output, c *content) {
	kind := "output"
	if o.isTable() {
		kind = "column"
	}
	switch {
	case c.alias != "":
		u.note(kind, "by name")
	case c.by != nil:
		u.note(kind, "groups")
		u.note("by", c.reduction)
	case c.over != "":
		u.note(kind, "reduction")
		u.note("over", c.reduction)
	case c.reduction != "":
		u.note("reduction", c.reduction)
	case c.isMeasured():
		u.note(kind, "computed range")
	case c.from != nil && c.to == nil:
		u.note(kind, "open range")
	case !c.isWhole():
		u.note(kind, "range")
	default:
		u.note(kind, "array")
	}
}

// schemaKeys returns the keys of a job file and of a step.
func schemaKeys() []string {
	type object struct{ Properties map[string]json.RawMessage }
	var schema struct {
		object
		Definitions struct{ Step object }
	}
	must.Do(json.Unmarshal(must.Get(os.ReadFile("../../schema/job.schema.json")), &schema))
	return slices.AppendSeq(slices.Collect(maps.Keys(schema.Properties)), maps.Keys(schema.Definitions.Step.Properties))
}

func (u usage) requireAll(t *testing.T) {
	want := usage{}
	// TestTiledRunsAgreeWithWholeOnes has cases of its own.
	want.note("key", filtered(schemaKeys(), func(key string) bool { return key != "tiles" })...)
	want.note("route", texts(routes)...)
	want.note("ending", string(succeeded), string(failed), string(refused))
	want.note("failure", "invalid", "out_of_bounds")
	want.note("if", "kernel", "fill", "copy", "swap", "let", "for")
	want.note("flag", "alone")
	want.note("type", mapped(allTypes, func(t *element) string { return t.name })...)
	want.note("type", "image2d", "image3d")
	want.note("mode", "set", "each", "grid", "rows")
	want.note("spelling", "list", "range", "lines", "stack", "glob", "nested", "carried")
	want.note("input", ".npy", ".fortran.npy", ".big.npy", ".npz", ".bin", ".png", ".zarr", ".indexed.npy", ".indexed.zarr", ".joined.zarr", ".earlier.npy", "converted", "unlike shapes")
	want.note("kernel", "stir", "scale", "count", "poke", "scalars", "records", "geometry", "neighbour", "fold", "look", "look3", "paint", "sized")
	want.note("argument", "array", "bytes", "struct", "scalar", "vector", "local", "null", "sampler")
	want.note("operator", slices.Concat(operatorLevels...)...)
	want.note("operator", "!", "~", elementOp, "min", "max", "abs", "ceildiv", "roundup", "floor", "ceil", "int", "where")
	want.note("operator", "float", "sqrt", "pow", "exp", "log", "log2", "sin", "cos", "tan", "atan2")
	want.note("format", "npy", "bin", "tif", "png", "zarr", "h5", "csv")
	want.note("reduction", reductions...)
	want.note("over", reductions...)
	want.note("by", reductions...)
	want.note("output", "groups")
	want.note("column", "groups")
	want.note("output", "array", "range", "open range", "computed range", "reduction")
	want.note("column", "array", "range", "open range", "computed range", "reduction", "by name")
	for _, thing := range slices.Sorted(maps.Keys(want)) {
		if !u[thing] {
			t.Errorf("no case used the %s; make the generator choose it more often", thing)
		}
	}
}

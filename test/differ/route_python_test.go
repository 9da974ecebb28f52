package differ

import (
	"context"
	"encoding/json"
	"io"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// A pythonDriver is testdata/driver.py, which answers each line of JSON with another.
type pythonDriver struct {
	*process
	requests io.WriteCloser
	replies  *json.Decoder
}

func (f *fleet) startPython(home string) *pythonDriver {
	cmd := exec.Command(*pythonFlag, "-B", "testdata/driver.py", filepath.Join(f.commands, "submit"), home)
	cmd.Env = append(os.Environ(), "PYTHONPATH="+must.Get(filepath.Abs("../../python/src")))
	requests, replies := must.Get(cmd.StdinPipe()), must.Get(cmd.StdoutPipe())
	return &pythonDriver{start(cmd), requests, json.NewDecoder(replies)}
}

type pythonRequest struct {
	Dir       string         `json:"dir"`
	Method    string         `json:"method"`
	Placement placement      `json:"placement"`
	Alone     bool           `json:"alone"`
	Values    []pythonValue  `json:"values"`
	Tile      map[string]int `json:"tile"`
}

type pythonValue struct {
	Mode mode   `json:"mode"`
	Name string `json:"name"`
	// Form says what the driver makes of the Text: itself, a number, a list, a range or an array.
	Form string `json:"form"`
	Text string `json:"text"`
}

type pythonReply struct {
	Ending   ending
	Message  string
	Failures map[int]string
	Arrays   map[string]string // the file of each
	Tables   map[string][][]string
}

// pythonMethod picks among the calls that can run a case, by something that shrinking seldom changes.
func (c *testCase) pythonMethod() string {
	switch choice := len(c.params) % 3; {
	case len(c.swept()) == 0 && c.route.placement == direct:
		return []string{"call", "future", "call"}[choice]
	case len(c.swept()) == 0:
		return []string{"call", "future", "submit"}[choice]
	case len(c.swept()) == len(c.inMode(eachMode)) && (choice > 0 || c.route.placement == direct || c.column("main") != nil):
		return "map"
	default:
		return "submit"
	}
}

func pythonValueOf(a assignment) pythonValue {
	c := a.column
	if c == nil {
		return pythonValue{Mode: rowsMode, Form: "text", Text: a.text}
	}
	v := pythonValue{Mode: c.mode, Name: c.name, Form: "text", Text: strings.TrimPrefix(a.text, c.name+"=")}
	switch {
	case c.isInput() && !c.hasFiles() && strings.HasSuffix(v.Text, ".npy") && (c.values[0].seed%4 > 0 || c.name == "main"):
		v.Form = "array"
	case c.isInput():
	case c.mode == setMode:
		v.Form = "number"
	case c.spelling == asStack:
		v.Form = "array"
	case strings.Contains(v.Text, "..") && !strings.Contains(v.Text, "/"):
		v.Form = "range"
	case c.spelling == asList || len(c.values) == 1:
		v.Form, v.Text = "list", strings.Join(c.cells(""), ",")
	}
	return v
}

func (f *fleet) runPython(ctx context.Context, c *testCase, dir string) results {
	if f.python == nil {
		f.python = f.startPython(f.home)
	}
	return f.python.run(ctx, c, dir, mapped(c.writeFiles(workspace{dir: dir}), pythonValueOf))
}

// runDirect returns the first result that came without a ticket, or else that of the last try.
func (f *fleet) runDirect(ctx context.Context, c *testCase, dir string) (got results) {
	if f.lone == nil {
		home := f.t.TempDir()
		must.Do(os.Symlink(filepath.Join(f.home, "kernels"), filepath.Join(home, "kernels")))
		f.lone, f.loneClient = f.startPython(home), must.Get(jobs.Connect(ctx, jobs.Config{Home: home}))
	}
	tickets := func() uint64 {
		stream, err := f.loneClient.Conn().JS.Stream(ctx, "CLFLEET_TRANSIENT_JOBS")
		if err != nil {
			return 0
		}
		return stream.CachedInfo().State.LastSeq
	}
	values := mapped(c.writeFiles(workspace{dir: dir}), pythonValueOf)
	for i, v := range values {
		if own := c.column(v.Name); own != nil && own.isInput() && !own.hasFiles() && strings.HasSuffix(v.Text, ".npy") {
			values[i].Form = "array"
		}
	}
	for range 3 {
		before := tickets()
		if got = f.lone.run(ctx, c, dir, values); got.ending == refused || got.ending == crashed {
			break
		}
		if tickets() == before {
			f.directCalls++
			break
		}
	}
	return got
}

func (driver *pythonDriver) run(ctx context.Context, c *testCase, dir string, values []pythonValue) results {
	return driver.ask(ctx, pythonRequest{Dir: dir, Method: c.pythonMethod(), Placement: c.route.placement, Alone: c.alone, Values: values})
}

func (driver *pythonDriver) ask(ctx context.Context, request pythonRequest) results {
	defer context.AfterFunc(ctx, driver.stop)()
	must.Do(json.NewEncoder(driver.requests).Encode(request))
	var reply pythonReply
	if err := driver.replies.Decode(&reply); err != nil {
		driver.stop()
		return results{ending: crashed, message: driver.log.String()}
	}
	got := results{reply.Ending, reply.Message, reply.Failures, map[string]item{}}
	for name, file := range reply.Arrays {
		got.items[name] = item{array: decodeNPY(must.Get(os.ReadFile(filepath.Join(request.Dir, file))))}
	}
	for name, rows := range reply.Tables {
		got.items[name] = item{rows: rows}
	}
	return got
}

func expectPython(a *answer) results {
	if a.overflows() && len(a.failures()) == 0 {
		return results{ending: failed} // only JobsFailed has the other outputs
	}
	want := results{ending: a.ending(), failures: a.failures(), items: map[string]item{}}
	if len(a.succeeded()) == 0 {
		return want
	}
	for _, o := range a.outputs {
		switch c := o.contents[0]; {
		case o.isTable():
			t, ok := a.table(o)
			if t.losesDigits() {
				return results{ending: failed}
			}
			if ok {
				want.items[o.name] = t.asPython()
			}
		case a.reduced[c].overflows:
		case c.reduction != "":
			want.items[o.name] = item{array: a.reduced[c].array}
		case len(a.swept()) == 0:
			want.items[o.name] = item{array: a.arraysOf(c)[0]}
		case c.isMeasured() || a.differInShape(c):
			want.addEachJob(o.name, a.arraysOf(c))
		default:
			want.items[o.name] = item{array: a.stacked(c)}
		}
	}
	return want
}

func (a *answer) differInShape(c *content) bool {
	arrays := filtered(a.arraysOf(c), func(own array) bool { return own.typ != nil })
	return slices.ContainsFunc(arrays, func(own array) bool { return !slices.Equal(own.shape, arrays[0].shape) })
}

// gaps says which columns have empty cells. In Python those are NaN, so the column is of doubles.
func (t table) gaps() map[int]bool {
	hasGaps := map[int]bool{}
	for _, row := range t.rows {
		for column, c := range row {
			hasGaps[column] = hasGaps[column] || c.typ == nil && c.text == ""
		}
	}
	return hasGaps
}

func (t table) losesDigits() bool {
	hasGaps := t.gaps()
	for _, row := range t.rows {
		for column, c := range row {
			if hasGaps[column] && c.number.integer != nil && c.number.exact().Cmp(float(c.number.real()).exact()) != 0 {
				return true
			}
		}
	}
	return false
}

// asPython has each float as a double.
func (t table) asPython() item {
	hasGaps := t.gaps()
	return t.asItem(func(column int, c cell) string {
		switch {
		case c.text != "":
			return c.text
		case c.typ == nil:
			return float(math.NaN()).String()
		case hasGaps[column]:
			return float(c.number.real()).String()
		default:
			return c.number.String()
		}
	})
}

package jobfile

import (
	"encoding/json"
	"maps"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
)

// TestReferenceSnippetsLoad completes each snippet with the required keys it lacks.
func TestReferenceSnippetsLoad(t *testing.T) {
	page := string(must.Get(os.ReadFile("../docs/job-file.md")))
	snippets := regexp.MustCompile("(?s)```yaml(\n.*?)```").FindAllStringSubmatch(page, -1)
	if len(snippets) == 0 {
		t.Fatal("the page has no snippets")
	}
	for _, snippet := range snippets {
		text := snippet[1]
		for key, value := range map[string]string{"code": "''", "buffers": "{y: 'int[1]'}", "steps": "[let: z = 1]", "outputs": "y"} {
			if !strings.Contains(text, "\n"+key+":") {
				text += key + ": " + value + "\n"
			}
		}
		if _, err := parseText(text); err != nil {
			t.Errorf("%v, in:%s", err, text)
		}
	}
	for _, key := range slices.Concat(topKeys, allStepKeys()) {
		if !strings.Contains(page, "`"+key+"`") {
			t.Errorf("the page does not explain %s", key)
		}
	}
}

func TestSchemaMatchesTheReader(t *testing.T) {
	type object struct {
		Properties   map[string]struct{ Description string }
		Dependencies map[string][]string
		OneOf        []struct{ Required []string }
	}
	var schema struct {
		object
		Definitions struct {
			Step   object
			Arrays struct{ AdditionalProperties struct{ Pattern string } }
		}
	}
	must.Succeed(t, json.Unmarshal(must.Get(os.ReadFile("../schema/job.schema.json")), &schema))
	step := schema.Definitions.Step
	for o, keys := range map[*object][]string{&schema.object: topKeys, &step: allStepKeys()} {
		if got, want := slices.Sorted(maps.Keys(o.Properties)), slices.Sorted(slices.Values(keys)); !slices.Equal(got, want) {
			t.Errorf("the schema has the keys %v, and the reader %v", got, want)
		}
	}
	for i, kind := range stepKinds {
		if step.OneOf[i].Required[0] != kind.String() {
			t.Errorf("the schema has no step %s", kind)
		}
		for _, key := range stepKeys[kind] {
			if !slices.Equal(step.Dependencies[key], []string{kind.String()}) {
				t.Errorf("the schema does not tie %s to %s", key, kind)
			}
		}
	}
	pattern := regexp.MustCompile(schema.Definitions.Arrays.AdditionalProperties.Pattern)
	for element := graph.Char; element.Valid(); element++ {
		if !pattern.MatchString(element.String() + "[n]") {
			t.Errorf("the schema refuses %s", element)
		}
	}
}

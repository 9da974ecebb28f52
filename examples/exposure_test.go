//go:build linux

package examples_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func TestTheFrontPagesExample(t *testing.T) {
	const page = "../README.md"
	sh := newShell(t)
	if !strings.HasSuffix(string(must.Get(os.ReadFile("exposure/job.yaml"))), snippets(page, "yaml")[0]) {
		t.Error("the page does not show the job file")
	}
	sh.runExample("exposure/job.yaml")
	must.Do(os.RemoveAll(sh.path("out")))
	printed, shown := sh.run(snippets(page, "sh")[0]), snippets(page, "text")[0]
	if !strings.HasSuffix(printed, shown) {
		t.Errorf("the commands print:\n%s", printed)
	}
	for _, name := range []string{"hills.png", "rings.png", "tiles.png"} {
		photo, _ := sh.load("examples/photos/pictures/"+name, 3)
		var peak, bright int
		for i := 0; i < len(photo); i += 4 {
			grey := int(photo[i]+photo[i+1]+photo[i+2]) / 3
			peak = max(peak, grey)
			if grey > 200 {
				bright++
			}
		}
		if want := fmt.Sprintf("%s,%d,%d\n", name, peak, bright); !strings.Contains(shown, want) {
			t.Errorf("the table lacks %s", want)
		}
	}
}

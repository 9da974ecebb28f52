package sweep_test

import (
	"fmt"
	"log"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobfile"
	"github.com/clfleet/clfleet/sweep"
)

// The Spec is ready for jobs.Client.Submit.
func ExampleParse() {
	g, err := jobfile.Load("../examples/photos/job.yaml")
	if err != nil {
		log.Fatal(err)
	}
	plan, err := graph.Compile(g)
	if err != nil {
		log.Fatal(err)
	}
	s, err := sweep.Parse(plan, []sweep.Assignment{{Mode: sweep.Each, Text: "photo=../examples/photos/pictures/*.png"}})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(s.Jobs, s.Swept)
	// Output: 3 [photo]
}

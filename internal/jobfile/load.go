// Package jobfile reads a YAML job file, with its sources and headers, into a graph.
package jobfile

import "github.com/clfleet/clfleet/gpu/graph"

// Load reads and checks the job file at path.
func Load(path string) (*graph.Graph, error) { panic("pending") }

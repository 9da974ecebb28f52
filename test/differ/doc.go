// Package differ tests the whole product against a plain reference, on generated
// job files and commands. It has no code but its tests.
//
// A seed makes one case: a job file, a command, and the route that they take through
// submit, Go or Python. The reference runs the case's jobs one at a time, by the rules
// in docs/, and shares no code with the product but the OpenCL binding. Results must
// agree bit for bit, except that any NaN equals any other. A case that differs is
// shrunk, and printed as a job file with its command.
//
//	go test ./test/differ                         # the quick set
//	make differ CASES=20000                       # a long one, on all cores
//	go test ./test/differ -seed 1234 -cases 1 -v  # one case, which is printed
//
// CLFLEET_TEST_DEVICE picks the device. To add a feature, go down this list:
//
//	model_*      what a case is, and how it is written as a job file and a command
//	reference_*  what its results must be
//	generate_*   how a seed makes one; generate_thresholds has a rule for each size threshold
//	route_*      how the product runs one, and what the results then look like
//	coverage     what the quick set must use
//
// tiles_test.go has cases of its own, in which a run with tiles of any size must give what whole arrays do.
package differ

package executor

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
)

func TestWritesOutsideAnArrayNameItAndTheIndex(t *testing.T) {
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		for _, n := range []int{0, 1, 3, 1000, 1 << 18} {
			for at, where := range map[int]string{n: "past the end of x,", n + 60_000: "past the end of x,", -1: "before the start of x,", -60_000: "before the start of x,"} {
				plan := compile(t, graph.New("poke").Code(basics).Buffer("other", "int[1]").Buffer("x", fmt.Sprintf("int[%d]", n)).
					Steps(graph.Kernel("poke(other, 0, 1)", "1"), graph.Kernel(fmt.Sprintf("poke(x, %d, 7)", at), "1")).Output("x", "other"))
				wantFailure(t, mustRun(t, e, request(plan, 1, nil, nil)), OutOfBounds, where, fmt.Sprintf("%d elements, at index %d", n, at))
			}
		}
	})
}

func TestOnlyTheGuiltyOfAFewJobsFails(t *testing.T) {
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		for _, at := range []int{-1, 3, 2000} {
			result := mustRun(t, e, request(pokePlan(t), 3, params{"at": ints(0, at, 2)}, nil))
			if got := summary(result); got != "0+1 ok, 1+1 out_of_bounds, 2+1 ok" {
				t.Fatal(got)
			}
			wantOutput[int32](t, &Result{Parts: []Part{result.Parts[0], result.Parts[2]}}, 0, 7, 0, 0, 0, 0, 7)
		}
	})
}

func TestManySuspectsFailTogether(t *testing.T) {
	at := make([]int, 100)
	at[40] = 3100
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		wantFailure(t, mustRun(t, e, request(pokePlan(t), len(at), params{"at": ints(at...), "n": ints(256)}, nil)), OutOfBounds, "one of these 100 jobs")
	})
}

// A later job has the same slot, and its larger array covers the write.
func TestAnOutOfBoundsWriteIsNotHiddenByALargerJob(t *testing.T) {
	plan := compile(t, graph.New("two").Code(basics).Param("at", "").Param("n", "").Buffer("x", "int[n]").Buffer("y", "int[100 - n]").
		Steps(graph.Kernel("poke(y, 0, 1)", "1"), graph.Kernel("poke(x, at, 7)", "1")).Output("x", "y"))
	const jobs = 5000
	at, n := make([]int, jobs), slices.Repeat([]int{50}, jobs)
	at[0], n[0] = 20, 10
	onEveryPath(t, Config{MemoryLimit: 64 << 20}, func(t *testing.T, e *Executor) {
		if first := mustRun(t, e, request(plan, jobs, params{"at": ints(at...), "n": ints(n...)}, nil)).Parts[0]; first.Failure == nil {
			t.Error("the guilty job has a result")
		}
	})
}

func TestOverrunOfBytesAndOfSwappedArrays(t *testing.T) {
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		plan := compile(t, graph.New("bytes").Code(basics).Buffer("x", "uchar[7]").Steps(graph.Kernel("poke(bytes(x), 1, 0)", "1")).Output("x"))
		wantFailure(t, mustRun(t, e, request(plan, 1, nil, nil)), OutOfBounds, "past the end of x,", "at index 7")
		plan = compile(t, graph.New("swapped").Code(basics).Buffer("a", "int[2]").Buffer("b", "int[2]").
			Steps(graph.Swap("a", "b"), graph.Kernel("poke(a, 2, 1)", "1")).Output("a"))
		wantFailure(t, mustRun(t, e, request(plan, 1, nil, nil)), OutOfBounds, "b or a,")
	})
}

func TestReadsPastTheEndsGoOnWorking(t *testing.T) {
	plan := compile(t, graph.New("peer").Code(`kernel void k(global int *x, int far) { volatile int seen = x[far] + x[-far]; x[0] = far; }`).
		Param("far", "").Buffer("x", "int[1]").Steps(graph.Kernel("k(x, far)", "1")).Output("x"))
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		far := []int{1, 2000, 60_000}
		if inHost(t, e) {
			far = append(far, math.MaxInt32)
		}
		result := mustRun(t, e, request(plan, len(far), params{"far": ints(far...)}, nil))
		for job, got := range outputOf[int32](t, result, 0) {
			if int(got) != far[job] {
				t.Errorf("job %d has %d", job, got)
			}
		}
	})
}

// Each job adds its number to a table that all share. One also writes to an index out of bounds.
const outliers = `
kernel void stamp(global int *x, global const int *table, int job, int guilty, long at) {
	size_t i = get_global_id(0);
	x[i] = table[i] + job;
	if (job == guilty && i == 0) x[at] = -1;
}`

// drawOutOfBounds returns an index outside an array of n ints: any of 32 bits in the
// host's memory, and on a device any within the distance that jobs keep.
func drawOutOfBounds(t *rapid.T, n int, host bool) int {
	before, after := min(256*n, 16<<20), min(256*n, 16<<20)
	if host {
		before, after = 1<<31, 1<<32-n
	}
	// Every magnitude is as likely as another.
	distance := func(most int) int {
		return min(rapid.IntRange(1, 1<<rapid.IntRange(0, 32).Draw(t, "bits")).Draw(t, "distance"), most)
	}
	if rapid.Bool().Draw(t, "before") {
		return -distance(before)
	}
	return n - 1 + distance(after)
}

// -rapid.checks=1000 makes it a thousand trials.
func TestOneOutOfBoundsWriteHarmsNoOtherJob(t *testing.T) {
	plan := compile(t, graph.New("outside").Code(outliers).Param("job", "").Param("guilty", "").Param("at", "").Input("table", "int[n]").Buffer("x", "int[n]").
		Steps(graph.Kernel("stamp(x, table, job, guilty, at)", "n").WithLocal("1")).Output("x"))
	table := series[int32](2 << 20)
	onEveryPath(t, Config{}, func(t *testing.T, e *Executor) {
		host := inHost(t, e)
		rapid.Check(t, func(t *rapid.T) {
			least := 1 << rapid.IntRange(0, 21).Draw(t, "size class")
			n := min(least+rapid.IntRange(0, least-1).Draw(t, "more"), len(table))
			jobs := max(min(1000, (1<<18)/n), 3)
			guilty, at := rapid.IntRange(0, jobs-1).Draw(t, "guilty"), drawOutOfBounds(t, n, host)
			alone := rapid.IntRange(0, 9).Draw(t, "alone") == 0

			// This halves what has failed, as a worker splits it.
			var settle func(first, count int)
			settle = func(first, count int) {
				req := request(plan, count, params{"job": ints(series[int](first + count)[first:]...), "guilty": ints(guilty), "at": ints(at)}, inputs{"table": graph.ArrayOf(table[:n])})
				req.Alone = alone
				result := mustRun(t, e, req)
				defer result.Release()
				for _, part := range result.Parts {
					from := first + part.First
					switch {
					case part.Failure == nil:
						checkStamps(t, part, from, guilty, n)
					case part.Count > 1:
						settle(from, part.Count/2)
						settle(from+part.Count/2, part.Count-part.Count/2)
					case strings.Contains(part.Failure.Message, "one of these"):
						settle(from, 1)
					case from != guilty || !strings.HasSuffix(part.Failure.Message, fmt.Sprintf("x, which has %d elements, at index %d", n, at)):
						t.Fatalf("job %d failed: %v", from, part.Failure)
					}
				}
			}
			settle(0, jobs)
			if !slices.Equal(table[:n], series[int32](n)) {
				t.Fatal("the shared input has changed")
			}
		})
	})
}

func checkStamps(t *rapid.T, part Part, first, guilty, n int) {
	if first <= guilty && guilty < first+part.Count {
		t.Fatal("the guilty job has a result")
	}
	for i, got := range outputOf[int32](t, &Result{Parts: []Part{part}}, 0) {
		if int(got) != i%n+first+i/n {
			t.Fatalf("job %d has %d at %d", first+i/n, got, i%n)
		}
	}
}

func TestSlotsLieFartherApartForWiderTypes(t *testing.T) {
	e := open(t, Config{})
	plan := compile(t, graph.New("wide").Code(`kernel void k(global long *x) { ((global long16 *)x)[0] = (long)x; }`).
		Buffer("x", "long[16]").Steps(graph.Kernel("k(x)", "1")).Output("x"))
	addresses := slices.Compact(outputOf[int64](t, mustRun(t, e, request(plan, 5, nil, nil)), 0))
	least := int64(256 * 128)
	if inHost(t, e) {
		least = 128 << 32
	}
	slices.Sort(addresses)
	for i := 1; i < 5; i++ {
		if distance := addresses[i] - addresses[i-1] - 128; distance < least {
			t.Errorf("two jobs lie %d bytes apart", distance)
		}
	}
}

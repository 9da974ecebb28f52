package main

import (
	_ "embed"
	"math/rand/v2"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/jobs"
)

// These are the workloads of peers/workloads.py, with the same kernels and sizes.

//go:embed peers/kernels.cl
var kernels string

const (
	tinySize    = 256
	chainSize   = 16 << 10
	chainSteps  = 16
	bulkSize    = 8 << 20
	matrixSize  = 4096
	poolSize    = 64 << 20
	vectorCount = 16 << 10
)

type workload struct {
	graph     *graph.Builder
	set       []jobs.Arg
	transient bool
	// share, if set, moves the inputs to shared memory.
	share func(*jobs.Client) error
	// inputs appends a job's inputs to args, and want returns its output.
	inputs func(job int64, args []jobs.Arg) []jobs.Arg
	want   func(job int64) []float32
}

func randomPool(seed uint64) []float32 {
	pool, source := make([]float32, poolSize), rand.New(rand.NewPCG(seed, 0))
	for i := range pool {
		pool[i] = source.Float32()
	}
	return pool
}

// window gives each job its own part of a pool that is too large for the processor's caches.
func window(pool []float32, job int64, size int) []float32 {
	return pool[job*int64(size+32)%int64(len(pool)-size):][:size]
}

func saxpyGraph() *graph.Builder {
	return graph.New("tiny").Code(kernels).Input("x", "float[n]").Input("y", "float[n]").Buffer("out", "float[n]").
		Steps(graph.Kernel("saxpy(2.0, x, y, out)", "n")).Output("out")
}

func tiny() workload {
	x, y, out := randomPool(1), randomPool(2), make([]float32, poolSize)
	for i := range out {
		out[i] = 2*x[i] + y[i]
	}
	return workload{
		graph: saxpyGraph(),
		inputs: func(job int64, args []jobs.Arg) []jobs.Arg {
			return append(args, jobs.Input("x", graph.ArrayOf(window(x, job, tinySize))), jobs.Input("y", graph.ArrayOf(window(y, job, tinySize))))
		},
		want: func(job int64) []float32 { return window(out, job, tinySize) },
	}
}

func affine(size, steps int, inSharedMemory bool) workload {
	x, out := randomPool(1), make([]float32, poolSize)
	for i, v := range x {
		for range steps {
			v = 2*v + 1
		}
		out[i] = v
	}
	g := graph.New("affine").Code(kernels).Input("x", "float[n]").Buffer("out", "float[n]").Output("out")
	if launch := graph.Kernel("affine(x, out)", "n"); steps == 1 {
		g.Steps(launch)
	} else {
		g.Steps(graph.For("i in range(steps)", launch, graph.Swap("x", "out")), graph.Swap("x", "out"))
	}
	w := workload{
		graph: g.Param("steps", ""), set: []jobs.Arg{jobs.Param("steps", graph.Int(int64(steps)))},
		inputs: func(job int64, args []jobs.Arg) []jobs.Arg {
			return append(args, jobs.Input("x", graph.ArrayOf(window(x, job, size))))
		},
		want: func(job int64) []float32 { return window(out, job, size) },
	}
	if inSharedMemory {
		w.share = func(c *jobs.Client) error {
			memory, err := c.Alloc(4 * poolSize)
			if err != nil {
				return err
			}
			copy(memory.Bytes(), graph.ArrayOf(x).Data)
			x, err = graph.Elements[float32](graph.Array{Type: graph.Float32, Shape: []int{poolSize}, Data: memory.Bytes()})
			return err
		}
	}
	return w
}

func shared() workload {
	source := rand.New(rand.NewPCG(1, 0))
	small := func(n int) []float32 {
		values := make([]float32, n)
		for i := range values {
			values[i] = float32(source.IntN(8))
		}
		return values
	}
	// Each vector is the sum of two from a short list, and so is its product. All are exact.
	const basis = 128
	matrix, parts, partProducts := small(matrixSize*matrixSize), small(2*basis*matrixSize), make([]float32, 2*basis*matrixSize)
	row := func(all []float32, i int) []float32 { return all[i*matrixSize:][:matrixSize] }
	for i := range partProducts {
		var sum float32
		part := row(parts, i/matrixSize)
		for k, m := range row(matrix, i%matrixSize) {
			sum += m * part[k]
		}
		partProducts[i] = sum
	}
	vectors, products := make([]float32, vectorCount*matrixSize), make([]float32, vectorCount*matrixSize)
	for i := range vectors {
		v, k := i/matrixSize, i%matrixSize
		p, q := v%basis*matrixSize+k, (basis+v/basis)*matrixSize+k
		vectors[i], products[i] = parts[p]+parts[q], partProducts[p]+partProducts[q]
	}
	return workload{
		graph: graph.New("shared").Code(kernels).Input("matrix", "float[n, n]").Input("vector", "float[n]").Buffer("out", "float[n]").
			Steps(graph.Kernel("matvec(n, matrix, vector, out)", "n")).Output("out"),
		set: []jobs.Arg{jobs.Input("matrix", graph.ArrayOf(matrix, matrixSize, matrixSize))},
		inputs: func(job int64, args []jobs.Arg) []jobs.Arg {
			return append(args, jobs.Input("vector", graph.ArrayOf(row(vectors, int(job%vectorCount)))))
		},
		want: func(job int64) []float32 { return row(products, int(job%vectorCount)) },
	}
}

// scalarSweep is a job file whose job a gives a * a + 1.
const scalarSweep = `
code: |
  kernel void square(global uint *y, uint a) { *y = a * a + 1; }
params: {a: 0}
buffers: {y: "uint[1]"}
steps:
  - {kernel: "square(y, a)", global: 1}
outputs: [y]
`

func squarePlusOne(i int) uint32 { return uint32(i)*uint32(i) + 1 }

package reduce

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/gpu/graph"
	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/threshold"
)

const blockSize = threshold.ReduceBlockElements

var ops = []graph.Op{graph.Sum, graph.Min, graph.Max, graph.Mean, graph.Var, graph.Std, graph.Argmin, graph.Argmax}

func partialOf(t rapid.TB, of graph.Type, axis Axis, ops ...graph.Op) *Partial {
	g := &graph.Graph{
		Version: graph.Version, Sources: []graph.Source{{Text: "kernel void k() {}"}},
		Params:  []graph.Decl{{Name: graph.Text{Text: "n"}}},
		Buffers: []graph.Decl{{Name: graph.Text{Text: "x"}, Value: graph.Text{Text: of.String() + "[n]"}}},
		Steps:   []graph.Step{{Kind: graph.StepFill, Text: graph.Text{Text: "x = 0"}}},
	}
	for _, op := range ops {
		text := fmt.Sprintf("%s = %[1]s(x)", op)
		if axis.Rows > 0 {
			text += " over n"
		}
		g.Outputs = append(g.Outputs, graph.Text{Text: text})
	}
	plan, err := graph.Compile(g)
	if err != nil {
		t.Fatal(err)
	}
	p, err := New(plan, Axes{"n": axis})
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func stored(t rapid.TB, p *Partial) []byte {
	var data bytes.Buffer
	if err := p.Store(&data); err != nil {
		t.Fatal(err)
	}
	if parts, err := p.Packed(); err != nil || !bytes.Equal(slices.Concat(parts...), data.Bytes()) {
		t.Fatalf("what is packed is not what is stored: %v", err)
	}
	return data.Bytes()
}

func reader(data []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(data), 0, int64(len(data)))
}

func add(p *Partial, first, count int64, a graph.Array) {
	if err := p.Add(0, first, count, a); err != nil {
		panic(err)
	}
}

// addSums is what a device does.
func addSums(p *Partial, first, count int64, sums ...int64) {
	if err := errors.Join(p.Count(0, first, count, []int{len(sums)}), p.AddDigits(0, 0, Digits{Kind: Sums, Values: [][]int64{sums}})); err != nil {
		panic(err)
	}
}

func exactly(v graph.Value, of graph.Type) *big.Rat {
	switch {
	case of.IsFloat():
		return new(big.Rat).SetFloat64(v.Float())
	case of.IsSigned():
		return new(big.Rat).SetInt64(int64(v.Bits))
	default:
		return new(big.Rat).SetUint64(v.Bits)
	}
}

// expected reduces finite values with fractions.
func expected(op graph.Op, values []*big.Rat, jobs []int64) *big.Rat {
	n := big.NewRat(int64(len(values)), 1)
	sum, spread := new(big.Rat), new(big.Rat)
	least, greatest := 0, 0
	for i, v := range values {
		sum.Add(sum, v)
		if v.Cmp(values[least]) < 0 {
			least = i
		}
		if v.Cmp(values[greatest]) > 0 {
			greatest = i
		}
	}
	mean := new(big.Rat).Quo(sum, n)
	for _, v := range values {
		d := new(big.Rat).Sub(v, mean)
		spread.Add(spread, d.Mul(d, d))
	}
	return map[graph.Op]*big.Rat{
		graph.Sum: sum, graph.Mean: mean, graph.Var: spread.Quo(spread, n), graph.Std: spread,
		graph.Min: values[least], graph.Max: values[greatest],
		graph.Argmin: big.NewRat(jobs[least], 1), graph.Argmax: big.NewRat(jobs[greatest], 1),
	}[op]
}

// rootOf has so many bits to spare that rounding twice does no harm.
func rootOf(x *big.Rat) float64 {
	wide := new(big.Float).SetPrec(1000).SetRat(x)
	root, _ := wide.Sqrt(wide).Float64()
	return root
}

type sample struct {
	of             graph.Type
	axis           Axis
	jobs, elements int64
	data           []byte
}

func drawSample(t *rapid.T) sample {
	s := sample{of: graph.Type(rapid.IntRange(int(graph.Char), int(graph.Double)).Draw(t, "type"))}
	s.jobs = rapid.Int64Range(1, 12).Draw(t, "jobs")
	repeat, outer := rapid.Int64Range(1, 3).Draw(t, "repeat"), rapid.Int64Range(1, 2).Draw(t, "outer")
	s.elements = rapid.SampledFrom([]int64{1, 1, 3, blockSize/2 + 1, blockSize, blockSize + 1, 2*blockSize + 3, pageElements/5 + 1, pageElements + 1}).Draw(t, "elements")
	if s.elements > 4*blockSize { // these are slow
		s.jobs, repeat, s.of = 4/outer, 1, min(s.of, graph.Float32)
	}
	if rapid.Bool().Draw(t, "over") {
		s.axis = overAxis(s.jobs, repeat, repeat*outer)
		s.jobs *= s.axis.Rows
	}
	size := s.of.Size()
	pool := rapid.SliceOfN(rapid.SliceOfN(rapid.Byte(), size, size), 1, 23).Draw(t, "values")
	for i := range s.jobs * s.elements {
		s.data = append(s.data, pool[(i*i/3+i)%int64(len(pool))]...)
	}
	return s
}

func (s sample) add(p *Partial, first, count int64) {
	size := s.elements * int64(s.of.Size())
	add(p, first, count, graph.Array{Type: s.of, Shape: []int{int(s.elements)}, Data: s.data[first*size:][:count*size]})
}

func TestBitsDoNotDependOnSplitsOrOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := drawSample(t)
		whole := partialOf(t, s.of, s.axis, rapid.SampledFrom(ops).Draw(t, "op"))
		s.add(whole, 0, s.jobs)
		var parts [][]byte
		for first := int64(0); first < s.jobs; {
			count := rapid.Int64Range(1, s.jobs-first).Draw(t, "count")
			part := whole.Empty()
			s.add(part, first, count)
			if rapid.Bool().Draw(t, "pack") {
				part.totals[0].packOpen()
			}
			parts = append(parts, stored(t, part))
			first += count
		}
		merged := whole.Empty()
		for _, data := range rapid.Permutation(parts).Draw(t, "order") {
			merge := merged.Merge
			if rapid.Bool().Draw(t, "attach") {
				merge = merged.Attach
			}
			if err := merge(reader(data)); err != nil {
				t.Fatal(err)
			}
		}
		want, wantErr := whole.Result(0)
		got, err := merged.Result(0)
		if fmt.Sprint(err) != fmt.Sprint(wantErr) || got.Jobs != s.jobs || err == nil && !bytes.Equal(got.Data, want.Data) {
			t.Fatalf("the parts give %v, %v and the whole %v, %v", got, err, want, wantErr)
		}
	})
}

func TestResultsAreTheExactOnesRounded(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s, op := drawSample(t), rapid.SampledFrom(ops).Draw(t, "op")
		p := partialOf(t, s.of, s.axis, op)
		s.add(p, 0, s.jobs)
		r, err := p.Result(0)
		if err != nil && op == graph.Sum && s.of.Size() == 8 && !s.of.IsFloat() {
			return // overflow has its own test
		}
		if err != nil {
			t.Fatal(err)
		}
		element := rapid.Int64Range(0, r.Len()-1).Draw(t, "element")
		var values []*big.Rat
		var jobs []int64
		for job := range s.jobs {
			if s.axis.Row(job) == element/s.elements {
				values = append(values, exactly(s.of.Get(s.data[(job*s.elements+element%s.elements)*int64(s.of.Size()):]), s.of))
				jobs = append(jobs, job)
			}
		}
		if slices.Contains(values, nil) {
			return // so have NaN and infinity
		}
		if first := s.axis.FirstJobs()[element/s.elements]; first != jobs[0] {
			t.Fatalf("the row starts at job %d, not %d", jobs[0], first)
		}
		got, want := r.Type.Get(r.Data[element*int64(r.Type.Size()):]), expected(op, values, jobs)
		rounded, _ := want.Float64()
		if op == graph.Std {
			rounded = rootOf(want)
		}
		if r.Type.IsFloat() && got.Float() != rounded || !r.Type.IsFloat() && exactly(got, r.Type).Cmp(want) != 0 {
			t.Fatalf("%s of %v is %v, not %v", op, values, got, want)
		}
	})
}

func TestOddValuesFareAsInNumPy(t *testing.T) {
	nan, inf := math.NaN(), math.Inf(1)
	for _, c := range []struct {
		values []float64
		want   string // in the order of ops
	}{
		{[]float64{1, nan, -3, nan}, "NaN NaN NaN NaN NaN NaN 1 1"},
		{[]float64{1, inf}, "+Inf 1 +Inf +Inf NaN NaN 0 1"},
		{[]float64{-inf, 1}, "-Inf -Inf 1 -Inf NaN NaN 0 1"},
		{[]float64{inf, -inf}, "NaN -Inf +Inf NaN NaN NaN 1 0"},
		{[]float64{0, math.Copysign(0, -1)}, "0 -0 0 0 0 0 0 0"},
		{[]float64{1e308, 1e308}, "+Inf 1e+308 1e+308 1e+308 0 0 0 0"},
		{[]float64{1e200, -1e200}, "0 -1e+200 1e+200 0 +Inf 1e+200 1 0"},
		{[]float64{1e-200, -1e-200}, "0 -1e-200 1e-200 0 0 1e-200 1 0"},
		{[]float64{5e-324, 0}, "5e-324 0 5e-324 0 0 0 1 0"},
		{[]float64{1e9 + 1, 1e9 - 1}, "2e+09 9.99999999e+08 1.000000001e+09 1e+09 1 1 1 0"},
	} {
		p := partialOf(t, graph.Double, Axis{}, ops...)
		add(p, 0, int64(len(c.values)), graph.ArrayOf(c.values, 1))
		var got []string
		for i := range ops {
			r, err := p.Result(i)
			must.Succeed(t, err)
			got = append(got, fmt.Sprint(r.Type.Get(r.Data).Float()))
		}
		if strings.Join(got, " ") != c.want {
			t.Errorf("%v gives %v, not %s", c.values, got, c.want)
		}
	}
}

func TestAnIntegerSumFailsOnlyIfItEndsBeyond64Bits(t *testing.T) {
	p := partialOf(t, graph.Long, Axis{}, graph.Sum)
	add(p, 0, 2, graph.ArrayOf([]int64{math.MaxInt64, 1}, 1))
	if _, err := p.Result(0); err == nil {
		t.Error("2^63 fits in a long")
	}
	add(p, 2, 1, graph.ArrayOf([]int64{-1}, 1))
	if r, err := p.Result(0); err != nil || r.Type.Get(r.Data).Bits != math.MaxInt64 {
		t.Errorf("got %v, %v", r, err)
	}
}

func TestSumsFromADeviceReachEveryElement(t *testing.T) {
	for _, elements := range []int{0, 1, blockSize - 1, blockSize, blockSize + 1, 2 * blockSize, pageElements + 24} {
		p := partialOf(t, graph.Int32, Axis{}, graph.Sum, graph.Mean)
		first, second := make([]int64, elements), make([]int64, elements)
		for i := range first {
			first[i], second[i] = int64(10*i), int64(8-2*i)
		}
		addSums(p, 0, 3, first...)
		addSums(p, 3, 5, second...)
		for reduction, divisor := range []float64{1, 8} {
			r, err := p.Result(reduction)
			if err != nil || r.Len() != int64(elements) || r.Jobs != 8 {
				t.Fatalf("%d elements give %v of %d jobs, %v", elements, r.Shape, r.Jobs, err)
			}
			for i := range elements {
				if got, want := r.Type.Get(r.Data[8*i:]).Float(), float64(8*i+8)/divisor; got != want {
					t.Fatalf("%s: element %d of %d is %v, not %v", r.Name, i, elements, got, want)
				}
			}
		}
	}
}

// Rounded to 53 bits first, this mean would lie halfway between two subnormal numbers, and go to the even one.
func TestASubnormalMeanIsRoundedOnce(t *testing.T) {
	const unit, below = math.SmallestNonzeroFloat64, 1<<51 + 1
	p := partialOf(t, graph.Double, Axis{}, graph.Mean)
	add(p, 0, 3, graph.ArrayOf([]float64{below * unit, below * unit, (below + 1) * unit}, 1))
	if r, err := p.Result(0); err != nil || r.Type.Get(r.Data).Float() != below*unit {
		t.Errorf("got %x, %v", r.Data, err)
	}
}

func TestSquaresOfTheLargestIntegersDoNotOverflow(t *testing.T) {
	for of := graph.Char; of <= graph.Double; of++ {
		if of.IsFloat() {
			continue
		}
		// These are the type's greatest value and the one below, four times each.
		greatest := uint64(math.MaxUint64) >> (64 - 8*of.Size())
		if of.IsSigned() {
			greatest >>= 1
		}
		pair := make([]byte, 2*of.Size())
		must.Succeed(t, errors.Join(of.Put(pair, graph.Uint(greatest)), of.Put(pair[of.Size():], graph.Uint(greatest-1))))
		p := partialOf(t, of, Axis{}, graph.Var)
		add(p, 0, 8, graph.Array{Type: of, Shape: []int{1}, Data: bytes.Repeat(pair, 4)})
		if r, err := p.Result(0); err != nil || r.Type.Get(r.Data).Float() != 0.25 {
			t.Errorf("for %s, got %v, %v", of, r, err)
		}
	}
}

func TestWholeRootsAroundSquares(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		x := new(big.Int).SetUint64(rapid.Uint64Range(1<<55, 1<<57-1).Draw(t, "root"))
		x.Mul(x, x).Add(x, big.NewInt(rapid.OneOf(rapid.Int64Range(-2, 2), rapid.Int64Range(0, 1<<58)).Draw(t, "beside")))
		want := new(big.Int).Sqrt(x)
		got, exact := wholeRoot(new(big.Int).Rsh(x, 64).Uint64(), new(big.Int).And(x, lowWord).Uint64())
		if got != want.Uint64() || exact != (want.Mul(want, want).Cmp(x) == 0) {
			t.Fatalf("the root of %v is not %d, exact %v", x, got, exact)
		}
	})
}

func TestDigitsOutlastBillionsOfJobs(t *testing.T) {
	p := partialOf(t, graph.UInt32, Axis{}, graph.Mean)
	const jobs = 1 << 20
	for i := range int64(1 << 16) {
		addSums(p, i*jobs, jobs, jobs*math.MaxUint32)
	}
	if r, err := p.Result(0); err != nil || r.Type.Get(r.Data).Float() != math.MaxUint32 {
		t.Errorf("got %v, %v", r, err)
	}
}

func TestShapesThatDifferAreAnError(t *testing.T) {
	p := partialOf(t, graph.Float32, Axis{}, graph.Sum)
	add(p, 0, 1, graph.ArrayOf([]float32{1, 2}))
	add(p, 1, 1, graph.ArrayOf([]float32{1}))
	merged := p.Empty()
	must.Succeed(t, merged.Merge(reader(stored(t, p))))
	if _, err := merged.Result(0); err == nil || !strings.Contains(err.Error(), "differ in shape") {
		t.Errorf("got %v", err)
	}
}

func TestARowWithNoJobsIsAsDocumented(t *testing.T) {
	for of, want := range map[graph.Type]string{graph.Float32: "0 NaN NaN NaN NaN NaN -1 -1", graph.UChar: "0 0 0 NaN NaN NaN -1 -1"} {
		p := partialOf(t, of, overAxis(1, 1, 2), ops...)
		add(p, 1, 1, graph.Array{Type: of, Shape: []int{1}, Data: bytes.Repeat([]byte{1}, of.Size())})
		var got []string
		for i := range ops {
			r, err := p.Result(i)
			must.Succeed(t, err)
			got = append(got, fmt.Sprint(r.Type.Get(r.Data).Float()))
		}
		if strings.Join(got, " ") != want {
			t.Errorf("for %s, got %v", of, got)
		}
	}
}

// Zero has the least key of an unsigned maximum, which is stored as nothing at all.
func TestAMaximumOfZerosMerges(t *testing.T) {
	p := partialOf(t, graph.UChar, Axis{}, graph.Max)
	for job, v := range []uint8{0, 3, 0} {
		part := p.Empty()
		add(part, int64(job), 1, graph.ArrayOf([]uint8{v}))
		must.Succeed(t, p.Merge(reader(stored(t, part))))
	}
	if r, err := p.Result(0); err != nil || r.Data[0] != 3 {
		t.Errorf("got %v, %v", r, err)
	}
}

func TestADamagedPartialIsRefused(t *testing.T) {
	p := partialOf(t, graph.Float32, Axis{}, graph.Var)
	add(p, 0, 2, graph.ArrayOf([]float32{1, 2}, 1))
	before := stored(t, p)
	damaged := [][]byte{append(slices.Clone(before), 0)}
	for length := range before {
		damaged = append(damaged, before[:length])
	}
	for _, data := range damaged {
		if err := p.Merge(reader(data)); !errors.Is(err, ErrMalformed) || !bytes.Equal(stored(t, p), before) {
			t.Errorf("%v gives %v, or leaves a trace", data, err)
		}
	}
}

func TestAResultOfTooManyElementsIsAnError(t *testing.T) {
	p := partialOf(t, graph.Int32, overAxis(1, 1, MaxElements/2+1), graph.Sum)
	addSums(p, 0, 1, 1, 2)
	merged := p.Empty()
	must.Succeed(t, merged.Merge(reader(stored(t, p))))
	if _, err := merged.Result(0); err == nil || !strings.Contains(err.Error(), "more than") {
		t.Errorf("got %v", err)
	}
}

func TestAReductionOverANameNeedsItsGrid(t *testing.T) {
	g, err := graph.New("r").Param("n", "").Input("x", "int[1]").Output("y = sum(x) over n").Build()
	must.Succeed(t, err)
	plan, err := graph.Compile(g)
	must.Succeed(t, err)
	if _, err := New(plan, nil); err == nil || !strings.Contains(err.Error(), "must sweep n as a grid") {
		t.Errorf("got %v", err)
	}
}

func TestFormat3StaysReadable(t *testing.T) {
	p := partialOf(t, graph.UChar, Axis{}, graph.Mean)
	before := []byte{0, 4, 4, 2, 2, 2, 0, 0, 2, 4, 2, 0, 0, 2, 14, 0, 0, 0}
	must.Succeed(t, p.Merge(reader(before)))
	if r, err := p.Result(0); err != nil || r.Type.Get(r.Data).Float() != 3.5 {
		t.Errorf("got %v, %v", r, err)
	}
}

func TestTheStoredFormatStaysReadable(t *testing.T) {
	p := partialOf(t, graph.UChar, Axis{}, graph.Mean)
	data := []byte{4, 0, 0, 2, 1, 2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 2, 1, 7, 0, 0, 0, 0, 0, 0, 0, 0, 0, 4, 2, 2, 4, 0, 0, 26, 2, 0, 26, 11, 0, 0, 0}
	must.Succeed(t, p.Merge(reader(data)))
	if r, err := p.Result(0); err != nil || r.Type.Get(r.Data).Float() != 3.5 || !bytes.Equal(stored(t, p), data) {
		t.Errorf("got %v, %v, stored as %v", r, err, stored(t, p))
	}
}

// Values that are alike, as measurements are, take the quick ways of adding and rounding. They cancel, and come near ties.
func TestLikeValuesAreRoundedExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		const elements = 40
		of := rapid.SampledFrom([]graph.Type{graph.Float32, graph.Double, graph.Int32, graph.Long}).Draw(t, "type")
		jobs := rapid.SampledFrom([]int64{1, 2, 3, 8, 25, threshold.ReduceScaledJobs + 1}).Draw(t, "jobs")
		level, noise := math.Ldexp(1, rapid.IntRange(-20, 27).Draw(t, "level")), math.Ldexp(1, rapid.IntRange(-25, 2).Draw(t, "noise"))
		if of == graph.Long {
			level *= 1 << 22
		}
		random := rand.New(rand.NewPCG(rapid.Uint64().Draw(t, "seed"), 0))
		s := sample{of: of, jobs: jobs, elements: elements, data: make([]byte, int(jobs)*elements*of.Size())}
		values := make([][]*big.Rat, elements)
		for i := range int(jobs) * elements {
			v := graph.Float(level * (1 + noise*(2*random.Float64()-1)))
			if !of.IsFloat() {
				v = graph.Int(int64(v.Float()))
			}
			if err := of.Put(s.data[i*of.Size():], v); err != nil {
				t.Fatal(err)
			}
			values[i%elements] = append(values[i%elements], exactly(of.Get(s.data[i*of.Size():]), of))
		}
		moments := []graph.Op{graph.Mean, graph.Var, graph.Std}
		p := partialOf(t, of, Axis{}, moments...)
		s.add(p, 0, jobs)
		for i, op := range moments {
			r, err := p.Result(i)
			for element := 0; element < elements && err == nil; element++ {
				exact := expected(op, values[element], make([]int64, jobs))
				want, _ := exact.Float64()
				if op == graph.Std {
					want = rootOf(exact)
				}
				if got := r.Type.Get(r.Data[8*element:]).Float(); got != want {
					t.Fatalf("%s of %v is %v, not %v", op, values[element], got, want)
				}
			}
			if err != nil {
				t.Fatal(err)
			}
		}
	})
}

func FuzzMerge(f *testing.F) {
	seed := partialOf(f, graph.Float32, overAxis(2, 1, 2), ops...)
	add(seed, 0, 3, graph.ArrayOf([]float32{1, -2e30, float32(math.Inf(1)), 4, 5e-30, 6}, 2))
	before := stored(f, seed)
	f.Add(before)
	f.Add([]byte{0, 4, 4, 2, 2, 2, 0, 0, 2, 4, 2, 0, 0, 2, 14, 0, 0, 0})
	f.Fuzz(func(t *testing.T, data []byte) {
		p := seed.Empty()
		must.Succeed(t, p.Merge(reader(before)))
		if p.Merge(reader(data)) != nil && !bytes.Equal(stored(t, p), before) {
			t.Error("what was refused has left a trace")
		}
		for i := range ops {
			if r, err := p.Result(i); err == nil && r.Len() != 4 {
				t.Errorf("the result has the shape %v", r.Shape)
			}
		}
	})
}

func BenchmarkAdd(b *testing.B) {
	for _, of := range []graph.Type{graph.UShort, graph.Float32} {
		for _, elements := range []int64{1, 1 << 20} {
			for _, op := range []graph.Op{graph.Mean, graph.Var, graph.Max} {
				b.Run(fmt.Sprint(of, "/", elements, "/", op), func(b *testing.B) {
					s := sample{of: of, elements: elements, jobs: 1 << 22 / elements, data: bytes.Repeat([]byte{1, 2, 3, 64}, 1<<22)}
					p := partialOf(b, of, Axis{}, op)
					for b.Loop() {
						s.add(p, 0, s.jobs)
					}
					b.ReportMetric(float64(b.Elapsed())/float64(b.N<<22), "ns/element")
				})
			}
		}
	}
}

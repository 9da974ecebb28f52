package differ

import (
	"go/ast"
	exact "go/constant"
	"go/parser"
	"go/token"
	"go/types"
	"maps"
	"slices"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

// A rule says how a case comes to stand at a threshold: what has that size, and what the case must do with it.
// Where the product counts some overhead of its own too, the case is near the threshold and not on it.
type rule struct {
	counts quantity
	with   feature
}

type quantity int

const (
	runJobs       quantity = iota + 1
	arrayBytes             // of one job's main array
	arrayElements          // the same
	arraySide              // of a square main array
	runBytes               // of the main arrays of all jobs
	workItems              // in a launch's first dimension
	workRows               // in its second
	workLayers             // in its third
	loopPasses
	branches // each with an array of its own
	elementReads
)

type feature int

const (
	sweptInput   feature = 1 << iota // the main array is an input, and not a buffer
	sharedInput                      // which all jobs have
	converted                        // from a file of another type
	fortranOrder                     //
	chunked                          // in a compressed file
	indexedFills                     // on the main array
	plainFills                       //
	copies                           //
	peeks                            // of its elements
	summed                           // as integers
	moments                          // of floats
	anyReduction
	tabled
	filePerJob
	picture
	oneItem // in every launch
	unevenJobs
	images
	strays    // every job but one writes out of bounds
	lateFault // in the last job, or else late in a fill
	listed    // the swept values are no range
	inFiles   // one for each job
	noKernels
	inPlaceRun
	copiedRun
	throughSubmit
	throughPython
	transientRun
	directCall
)

// rules has every constant of internal/threshold that uncrossed does not.
var rules = map[string]rule{
	"CheckedSteps":         {arrayElements, lateFault},
	"ReuseCandidateArrays": {branches, 0},
	"ScheduleQueues":       {branches, 0},

	"ReduceBlockElements": {arrayElements, anyReduction},
	"ReducePageElements":  {arrayElements, anyReduction},
	"ReduceScaledJobs":    {runJobs, moments},
	"DeviceReduceBytes":   {runBytes, anyReduction},
	"ReduceLaunchItems":   {arrayElements, moments},
	"FetchDigitsBytes":    {arrayBytes, summed},
	"WindowBytes":         {runBytes, summed | sweptInput},
	"OwnPartialBytes":     {arrayBytes, summed},
	"ProbedPartialBytes":  {arrayBytes, summed},

	"CheckChunkJobs":   {runJobs, unevenJobs},
	"SharedInputBytes": {arrayBytes, sharedInput},
	"OwnObjectJobs":    {runJobs, images},
	"SmallJobBytes":    {arrayBytes, unevenJobs},
	"SortedChunkJobs":  {runJobs, unevenJobs},
	"HostChunkBytes":   {runBytes, 0},
	"HostChunkJobs":    {runJobs, 0},
	"HostChunkArrays":  {runJobs, 0},
	"DeviceChunkBytes": {runBytes, sweptInput},
	"DeviceChunkJobs":  {runJobs, 0},
	"TinyJobBytes":     {arrayBytes, oneItem},
	"TinyChunkJobs":    {runJobs, oneItem},
	"ScratchSlotJobs":  {runJobs, oneItem},
	"RoundedRoomBytes": {arrayBytes, 0},
	"SuspectJobs":      {runJobs, strays},

	"InterleavedInputBytes": {arrayBytes, sharedInput},
	"PaddedLaunchItems":     {workItems, 0},
	"PackedGroupJobs":       {runJobs, oneItem},
	"SmallLaunchItems":      {workItems, unevenJobs},
	"SmallLaunchRows":       {workRows, unevenJobs},
	"WastefulLaunchItems":   {workItems, 0},
	"StackedDepthItems":     {workLayers, 0},
	"FusedExtentItems":      {workItems, 0},
	"WideLaunchItems":       {workItems, 0},
	"FirstWaitCommands":     {loopPasses, 0},

	"FillPartBytes":       {arrayBytes, indexedFills},
	"WholeReadBytes":      {arrayBytes, peeks},
	"ScalarReads":         {elementReads, 0},
	"CachedInputBytes":    {arrayBytes, sharedInput},
	"OwnCommandBytes":     {arrayBytes, sweptInput},
	"UngatheredBytes":     {runBytes, sweptInput},
	"OwnLaunchTransfers":  {branches, 0},
	"MoveRowBytes":        {arrayBytes, copies | plainFills},
	"HostMoveWaits":       {loopPasses, copies},
	"RepeatDoublingBytes": {arrayBytes, plainFills},
	"DriverCallBytes":     {arrayBytes, plainFills | noKernels | inPlaceRun},

	"SplitBatches":     {runJobs, 0},
	"SampledJobs":      {runJobs, 0},
	"BatchBytes":       {runBytes, 0},
	"ReducedBatchJobs": {runJobs, anyReduction},

	"CheckedJobs":          {runJobs, lateFault | noKernels | throughSubmit},
	"CheckBatchJobs":       {runJobs, listed},
	"OwnSegmentBytes":      {runBytes, sweptInput | throughPython},
	"SegmentBytes":         {runBytes, sweptInput | throughPython},
	"LeastUploadPartBytes": {runBytes, sweptInput | copiedRun},
	"MostUploadPartBytes":  {runBytes, sweptInput | copiedRun},
	"SharedCopyBytes":      {arrayBytes, sharedInput | copiedRun},

	"InlineRootBytes":    {runBytes, sweptInput | copiedRun},
	"SpooledBytes":       {arrayBytes, sweptInput | copiedRun},
	"MessageBytes":       {runBytes, sweptInput},
	"OwnFileBytes":       {arrayBytes, filePerJob | inPlaceRun | throughSubmit},
	"ResultFileBytes":    {arrayBytes, 0},
	"StoredEncodedBytes": {arrayBytes, picture | throughSubmit},
	"ChecksumBytes":      {arrayBytes, copiedRun},
	"FileReadBytes":      {arrayBytes, copiedRun},
	"DirectIOBytes":      {arrayBytes, sweptInput | inPlaceRun},

	"RawChunkBytes":      {arrayBytes, sweptInput | converted | inPlaceRun},
	"DecodeSectionBytes": {arrayBytes, sharedInput | converted},
	"PullBytes":          {arrayBytes, sweptInput | throughPython},
	"ChunkReadBytes":     {runBytes, sweptInput | chunked},
	"ChunkGapBytes":      {arrayBytes, sweptInput | fortranOrder},
	"SampledChunkBytes":  {arrayBytes, picture | throughSubmit},
	"PNGStripBytes":      {arrayBytes, picture | throughSubmit},
	"PNGPairTableBytes":  {arrayBytes, picture | throughSubmit},
	"OwnItemBytes":       {arrayBytes, sweptInput | throughPython},

	"WriteTaskBytes":    {runBytes, filePerJob | throughSubmit},
	"WriteTaskFiles":    {runJobs, filePerJob | throughSubmit},
	"WriteSectionBytes": {arrayBytes, throughSubmit},
	"ValueReadJobs":     {runJobs, listed | tabled | noKernels | throughSubmit},
	"TableBlockJobs":    {runJobs, tabled | noKernels | throughSubmit},
	"TableBlockBytes":   {runBytes, tabled | throughSubmit},

	"StreamedRangeJobs": {runJobs, noKernels | throughPython},
	"SharedPullBytes":   {arrayBytes, sweptInput | throughPython},
	"StreamPartBytes":   {runBytes, sweptInput | throughPython},
	"ShortCallBytes":    {runBytes, directCall},
	"InPlaceCallBytes":  {runBytes, sweptInput | inFiles | transientRun | throughPython},
	"StreamBytes":       {runBytes, sweptInput | copiedRun | throughPython},
}

// uncrossed says why no case aims at a threshold.
var uncrossed = map[string]string{
	"ReduceCarryJobs":       "the reference would take hours for so many jobs",
	"WrapperBuilds":         "the kernels here do not need so many kinds of launch",
	"CheckpointOutcomes":    "workers decide how many outcomes a run has",
	"InPlaceRunBytes":       "it only picks the default, and every case says how it is placed",
	"ShortCallMilliseconds": "the device decides how long a call takes",
	"JoinedTiles":           "TestTiledRunsAgreeWithWholeOnes has rows of fewer tiles and of more",
	"CompareBlockBytes":     "no case is a replay",
}

// thresholds returns the constants of internal/threshold.
func thresholds() map[string]int {
	files := token.NewFileSet()
	file := must.Get(parser.ParseFile(files, "../../internal/threshold/threshold.go", nil, 0))
	scope := must.Get(new(types.Config).Check("threshold", files, []*ast.File{file}, nil)).Scope()
	sizes := map[string]int{}
	for _, name := range scope.Names() {
		size, _ := exact.Int64Val(exact.ToInt(scope.Lookup(name).(*types.Const).Val()))
		sizes[name] = int(size)
	}
	return sizes
}

func TestEveryThresholdHasARule(t *testing.T) {
	sizes := thresholds()
	for name := range sizes {
		if _, ok := rules[name]; ok == (uncrossed[name] != "") {
			t.Errorf("threshold.%s must be in either rules or uncrossed", name)
		}
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(rules)), slices.Collect(maps.Keys(uncrossed))) {
		if sizes[name] == 0 {
			t.Errorf("there is no threshold.%s: delete its rule", name)
		}
	}
}

// An aim is one side of a threshold. The zero aim leaves every size to chance.
type aim struct {
	rule
	threshold string
	size      int
	side      int // -1, 0 or 1
}

func (a aim) uses(f feature) bool { return a.with&f != 0 }

// isHeavy reports whether a case is too slow for the quick set. It then does little but what its rule needs.
func (a aim) isHeavy() bool {
	switch a.counts {
	case runJobs:
		return a.size > 700
	case runBytes:
		return a.size > 1<<20 || a.uses(listed)
	default:
		return a.size > 1<<20
	}
}

func (a aim) mostSteps() int {
	switch {
	case a.isHeavy() || a.uses(oneItem|strays|lateFault):
		return 0
	case a.threshold != "":
		return 2
	default:
		return 7
	}
}

func (a aim) suits(r *route) bool {
	return (!a.uses(inPlaceRun) || r.placement == inPlace) && (!a.uses(copiedRun) || r.placement == copied || r.placement == watched) &&
		(!a.uses(transientRun) || r.placement == transient) && (!a.uses(directCall) || r.placement == direct) &&
		(!a.uses(throughSubmit) || r.language == shell) && (!a.uses(throughPython) || r.language == python)
}

// aims deals the thresholds out to seeds.
type aims struct{ light, heavy []aim }

func newAims() *aims {
	all, sizes := &aims{}, thresholds()
	for side := -1; side <= 1; side++ {
		for _, name := range slices.Sorted(maps.Keys(rules)) {
			a := aim{rules[name], name, sizes[name], side}
			isSame := func(other aim) bool { return other.rule == a.rule && other.size == a.size && other.side == side }
			switch {
			case a.size == 0 || slices.ContainsFunc(all.light, isSame) || slices.ContainsFunc(all.heavy, isSame):
			case a.isHeavy():
				all.heavy = append(all.heavy, a)
			default:
				all.light = append(all.light, a)
			}
		}
	}
	return all
}

// quickCases is how many seeds it takes to have every light aim.
func (all *aims) quickCases() int { return 2 * len(all.light) }

// of gives the light aims to every other seed at the start of each thousand, in every third thousand
// at twice their size. The heavy ones follow seed 1,500 in each twenty thousand.
func (all *aims) of(seed int) aim {
	if nth := seed%20_000 - 1500; nth >= 0 && nth < len(all.heavy) {
		return all.heavy[nth]
	}
	if seed%2 == 0 || seed%1000 >= all.quickCases() {
		return aim{}
	}
	a := all.light[seed%1000/2]
	if seed/1000%3 == 2 {
		a.size *= 2
	}
	return a
}

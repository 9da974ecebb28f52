// Package threshold lists every size at which a job's data takes another path through the
// code. Each is a second way to be wrong, so tests stand on both sides of all of them.
//
// A name ends in its unit. Timeouts, the sizes of caches and I/O buffers, and the
// limits past which input is refused do not belong here.
package threshold

// The planner.
const (
	// CheckedSteps is how many steps and fill elements a batch checks before it runs; the executor checks the rest.
	CheckedSteps = 1 << 14
	// ReuseCandidateArrays is how many earlier arrays a buffer may take storage from; it ignores older ones.
	ReuseCandidateArrays = 32
	// ScheduleQueues is how many independent branches get a queue each by default; further ones share.
	ScheduleQueues = 16
)

// Reductions.
const (
	// ReduceBlockElements is how many elements of a reduction are accumulated together; more take several blocks.
	ReduceBlockElements = 512
	// ReducePageElements is how many one core works on at once; longer rows are shared between cores, and kept packed.
	ReducePageElements = 64 << 10
	// ReduceScaledJobs is how many jobs' floats are summed as whole numbers, before those go into digits.
	ReduceScaledJobs = 256
	// ReduceCarryJobs is how many jobs, each adding under 2^33 to a digit, are added before digits are carried.
	ReduceCarryJobs = 1 << 28
	// DeviceReduceBytes is the arrays, of jobs that run together, from which a GPU reduces them; the host reduces less.
	DeviceReduceBytes = 64 << 10
	// ReduceLaunchItems is how many work-items a GPU's reduction aims at; the jobs of a smaller one are cut into several sums.
	ReduceLaunchItems = 64 << 10
	// FetchDigitsBytes is how much of a GPU's digits crosses the bus at once.
	FetchDigitsBytes = 64 << 20
	// WindowBytes is the most values, results and reduced arrays that a worker runs at once; more follow in the same batch.
	WindowBytes = 128 << 20
	// OwnPartialBytes is the size above which a batch's reductions are stored apart, and later merged into the next one's.
	OwnPartialBytes = 16 << 10
	// ProbedPartialBytes is the size of reductions from which a lone worker measures its first job within a longer batch.
	ProbedPartialBytes = 1 << 20
)

// The executor: which jobs go to the device together.
const (
	// CheckChunkJobs is how many jobs are checked at once; more take several rounds.
	CheckChunkJobs = 4096
	// SharedInputBytes is the size from which jobs that share an input are set apart; a smaller one is copied for each.
	SharedInputBytes = 16 << 10
	// OwnObjectJobs is the most jobs in a chunk if each needs an image or sub-buffer, which drivers make slowly.
	OwnObjectJobs = 64
	// SmallJobBytes is the size up to which unlike jobs get the same room; larger ones are grouped by size.
	SmallJobBytes = 4 << 10
	// SortedChunkJobs is the size of a chunk below which uneven jobs are sorted by their work first.
	SortedChunkJobs = 4096
	// HostChunkBytes is the size of a chunk on a CPU device, which stays in the cache; more jobs take several.
	HostChunkBytes = 2 << 20
	// HostChunkJobs is the most jobs in a chunk on a CPU device, whose pages then fit the TLB.
	HostChunkJobs = 640
	// HostChunkArrays is the most written arrays, of all its jobs, in a chunk on a CPU device.
	HostChunkArrays = 2048
	// DeviceChunkBytes is the size of a chunk in a device's own memory, whose copies overlap the next one's kernels.
	DeviceChunkBytes = 8 << 20
	// DeviceChunkJobs is the most jobs in a chunk in a device's own memory, which then fit one grid.
	DeviceChunkJobs = 65536 - 128
	// TinyJobBytes is the size up to which one-item jobs take turns in scratch slots; larger ones have their own.
	TinyJobBytes = 1 << 10
	// TinyChunkJobs is the most such jobs in a chunk.
	TinyChunkJobs = 4096
	// ScratchSlotJobs is how many such jobs a compute unit has at once; further ones wait for a turn.
	ScratchSlotJobs = 64
	// RoundedRoomBytes is the largest array whose room is rounded up to a size class.
	RoundedRoomBytes = 64 << 20
	// SuspectJobs is how many suspects of an out-of-bounds write run again one by one; more fail together.
	SuspectJobs = 64
)

// The executor: launches.
const (
	// InterleavedInputBytes is the shared input above which jobs' work-groups are interleaved; with less they are stacked.
	InterleavedInputBytes = 256 << 10
	// PaddedLaunchItems is the work-items from which a launch with a poor local size is padded to a better one.
	PaddedLaunchItems = 4096
	// PackedGroupJobs is how many one-item jobs share a work-group, once each compute unit has so many.
	PackedGroupJobs = 64
	// SmallLaunchItems is the global size up to which all launches are fused; larger ones must be within a factor of two.
	SmallLaunchItems = 64
	// SmallLaunchRows is the same for the second and third dimensions.
	SmallLaunchRows = 8
	// WastefulLaunchItems is the global size above which a narrow work-group counts as poor.
	WastefulLaunchItems = 256
	// StackedDepthItems is the largest third global size of a fused job, and the most work-groups of an interleaved one.
	StackedDepthItems = 1<<16 - 2
	// FusedExtentItems is the largest size of a fused launch in one dimension, as some drivers keep 32 bits.
	FusedExtentItems = 1 << 30
	// WideLaunchItems is the global size from which PoCL compiles a kernel once more, and the offset from which it may err.
	WideLaunchItems = 65535
	// FirstWaitCommands is how many commands are enqueued before the host first waits for the device.
	FirstWaitCommands = 32
	// WrapperBuilds is how many kinds of fused launch a program gets; jobs of further kinds have a launch each.
	WrapperBuilds = 32
)

// The executor: moving bytes.
const (
	// FillPartBytes is the most of an array that the host computes for one command of a fill; more takes several.
	FillPartBytes = 1 << 20
	// WholeReadBytes is the size up to which buffer[i] fetches the whole array, and not one element.
	WholeReadBytes = 16
	// ScalarReads is how many elements a step fetches for all jobs, then for each job, before it takes whole arrays.
	ScalarReads = 4
	// CachedInputBytes is the size from which an input stays on the device, or is read in place; a smaller one is copied.
	CachedInputBytes = 16 << 10
	// OwnCommandBytes is the size from which a job's array crosses the bus by itself, perhaps packed; smaller ones go together.
	OwnCommandBytes = 256 << 10
	// UngatheredBytes is the size from which consecutive jobs' arrays are sent as they lie; less is gathered first.
	UngatheredBytes = 32 << 10
	// OwnLaunchTransfers is how many transfers get a launch or a command each; more share a table.
	OwnLaunchTransfers = 4
	// MoveRowBytes is the most that one row of a helper kernel moves or checks; more takes several rows.
	MoveRowBytes = 128 << 10
	// HostMoveWaits is how often the host waits for a CPU device to move bytes itself, before it builds kernels for that.
	HostMoveWaits = 256
	// RepeatDoublingBytes is the size up to which a repeated pattern is doubled, which stays in the cache.
	RepeatDoublingBytes = 16 << 10
	// DriverCallBytes is the most that one call of the driver fills or copies; on an H100 a fill of 8 GiB never ends.
	DriverCallBytes = 1 << 30
)

// Workers.
const (
	// SplitBatches is the most batches that a split makes, besides its remainder.
	SplitBatches = 64
	// SampledJobs is how many of a ticket's first jobs decide whether a device passes it on unread.
	SampledJobs = 1024
	// BatchBytes is the most values and results in a batch of small jobs; more are split.
	BatchBytes = 8 << 20
	// ReducedBatchJobs is how many jobs with reductions and large outputs may share a batch beyond that size.
	ReducedBatchJobs = 24
)

// Submitting.
const (
	// CheckedJobs is how many jobs are checked before a run is stored; a later one fails alone.
	CheckedJobs = 1_000_000
	// CheckBatchJobs is how many jobs' values are checked at once.
	CheckBatchJobs = 8192
	// OwnSegmentBytes is the size above which a batch that is added to an open run is stored alone; smaller ones share.
	OwnSegmentBytes = 1 << 20
	// SegmentBytes is the values that fill one message of an open run that has a spool.
	SegmentBytes = 4 << 20
	// LeastUploadPartBytes is the size above which an input is uploaded in parts, and the least of one.
	LeastUploadPartBytes = 1 << 20
	// MostUploadPartBytes is the most of such a part.
	MostUploadPartBytes = 32 << 20
	// SharedCopyBytes is the size from which runs share one stored copy of an input.
	SharedCopyBytes = 1 << 20
	// InPlaceRunBytes is the size above which a run is in place by default; a smaller one is copied.
	InPlaceRunBytes = 1 << 30
	// CompareBlockBytes is how much of two runs' outputs is compared at once.
	CompareBlockBytes = 1 << 20
)

// Storage.
const (
	// InlineRootBytes is the most values that a run's root holds inline; more go in chunks of at least this size.
	InlineRootBytes = 64 << 10
	// SpooledBytes is the size from which a body is a file; a smaller one is inline or in chunks.
	SpooledBytes = 256 << 10
	// MessageBytes is a stock broker's largest message; a body of a few KiB less, and no file, goes in several.
	MessageBytes = 1 << 20
	// OwnFileBytes is the size from which an output in place is its own file, and a .npy header is padded to a page.
	OwnFileBytes = 1 << 20
	// ResultFileBytes is the size of the files that a batch's output of over twice as much is cut into.
	ResultFileBytes = 16 << 20
	// StoredEncodedBytes is the largest array that a worker stores as a PNG or a Zarr chunk; a larger one is stored raw, and becomes several chunks.
	StoredEncodedBytes = 64 << 20
	// ChecksumBytes is how much of a stored file one checksum covers.
	ChecksumBytes = 256 << 10
	// FileReadBytes is how much of a stored file one goroutine reads; more is read side by side.
	FileReadBytes = 8 * ChecksumBytes
	// DirectIOBytes is the size from which aligned data goes around the system's cache.
	DirectIOBytes = 256 << 10
	// CheckpointOutcomes is how many outcomes it takes for their count to be stored; fewer are counted again.
	CheckpointOutcomes = 256
)

// Array files.
const (
	// RawChunkBytes is the most of an uncompressed array that counts as one chunk.
	RawChunkBytes = 1 << 20
	// ChunkReadBytes is how much smaller chunks may decode to, and still be read at once.
	ChunkReadBytes = 1 << 20
	// ChunkGapBytes is how far apart in their file they may lie for that, or to be copied as one range.
	ChunkGapBytes = 8 << 10
	// DecodeSectionBytes is about how much of a file one core decodes or converts; more is shared between cores.
	DecodeSectionBytes = 4 << 20
	// PullBytes is about how much of an array that another program holds is pulled at once.
	PullBytes = 4 << 20
	// SampledChunkBytes is the size from which a Zarr output's chunk is sampled, and compressed without matches if those gain little.
	SampledChunkBytes = 512 << 10
	// PNGStripBytes is about how much of a picture is filtered and compressed at once.
	PNGStripBytes = 512 << 10
	// PNGPairTableBytes is the size from which a strip is coded two bytes at a time.
	PNGPairTableBytes = 64 << 10
	// OwnItemBytes is the size from which a job's array is given by itself, so that it can stay in shared memory.
	OwnItemBytes = 64 << 10
)

// Output folders.
const (
	// WriteTaskBytes is how much of small files one task writes; a file of half of it or more has a task to itself.
	WriteTaskBytes = 512 << 10
	// WriteTaskFiles is the most small files that one task writes.
	WriteTaskFiles = 64
	// WriteSectionBytes is the most of a large file that one task writes.
	WriteSectionBytes = 16 << 20
	// JoinedTiles is the most tiles, side by side, whose rows are written to an uncompressed file together.
	JoinedTiles = 8
	// ValueReadJobs is how many jobs' values are read at once for an index or a table.
	ValueReadJobs = 64 << 10
	// TableBlockJobs is the most jobs or rows in one block of a table.
	TableBlockJobs = 8192
	// TableBlockBytes is the most results in one block of a table, unless one job has more.
	TableBlockBytes = 256 << 10
)

// Calls, such as those from Python.
const (
	// StreamedRangeJobs is the longest range that a call adds to an open run; a longer one is a run of its own.
	StreamedRangeJobs = 1 << 20
	// SharedPullBytes is the size from which a pull goes through shared memory; less goes through the socket.
	SharedPullBytes = 128 << 10
	// StreamPartBytes is about how much values and results are added to an open run at once.
	StreamPartBytes = 8 << 20
	// ShortCallBytes is the most values and results of a transient call that goes straight to its client's own worker.
	ShortCallBytes = 1 << 20
	// ShortCallMilliseconds is the longest that such a call may be expected to take.
	ShortCallMilliseconds = 30
	// InPlaceCallBytes is the size above which a transient call reads its files in place; a smaller one copies them.
	InPlaceCallBytes = 16 << 20
	// StreamBytes is the size past which a stored open run takes no more calls.
	StreamBytes = 256 << 20
)

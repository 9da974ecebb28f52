package intake

import (
	"context"
	"io"
	"os"

	"github.com/clfleet/clfleet/gpu/executor"
	"github.com/clfleet/clfleet/internal/runstore/files"
	"github.com/clfleet/clfleet/internal/runstore/records"
)

// OutputFile is an executor.Request's Outputs. A transient run's large results
// go straight into a file that its client maps. For any other it returns nil.
func (c *Claim) OutputFile(size int64) (file *os.File) {
	if c.direct != nil {
		return nil
	}
	c.DropOutputFile() // that of an earlier try
	file, c.outputFile = c.Run.CreateSharedResults(size)
	return file
}

// DropOutputFile removes the last OutputFile, unless an outcome names it.
func (c *Claim) DropOutputFile() {
	if c.outputFile != "" {
		_ = c.Run.Access.Remove(c.outputFile) // else it goes with its run
	}
	c.outputFile = ""
}

// upload returns the body of an outcome.
func (c *Claim) upload(ctx context.Context, result *executor.Result, partial packedPartial) (records.Body, error) {
	if body, ok := c.referToOutputFile(result); ok {
		return body, nil
	}
	var blocks []records.Block
	jobs := records.Range{Last: c.Jobs.First - 1}
	for _, p := range result.Parts {
		jobs = records.Range{First: jobs.Last + 1, Last: jobs.Last + int64(p.Count)}
		for i, a := range p.Outputs {
			blocks = append(blocks, c.Run.Block(i, a, jobs, writerOf(a.Data)))
		}
	}
	if result.Reduced != nil {
		blocks = append(blocks, partial.block)
	}
	return c.intake.store.Records.UploadResults(ctx, c.batch.Lane.Key, c.Run.Access, c.Run.Root.Results(), blocks)
}

func writerOf(data []byte) func(w io.Writer, offset, n int64) error {
	return func(w io.Writer, offset, n int64) error {
		_, err := w.Write(data[offset:][:n])
		return err
	}
}

func (c *Claim) referToOutputFile(result *executor.Result) (records.Body, bool) {
	if c.outputFile == "" || result.Reduced != nil { // which is not among the outputs
		return records.Body{}, false
	}
	streams := c.intake.store.Records
	var ranges []records.Body
	for _, p := range result.Parts {
		for _, a := range p.Outputs {
			offset, ok := result.OffsetInFile(a.Data)
			if len(a.Data) > 0 && !ok {
				return records.Body{}, false
			}
			ranges = append(ranges, streams.Refer(files.Range{Path: c.outputFile, Offset: offset, Size: int64(len(a.Data))}))
		}
	}
	c.outputFile = ""
	return streams.Join(ranges...), true
}

package jobs

import (
	"errors"
	"io"
	"slices"

	"github.com/clfleet/clfleet/internal/runstore/records"
)

// keepOnly makes the layout that of some of its jobs, and drops the arrays that none of them takes.
func (l *layout) keepOnly(only *Subset) error {
	root := &l.root
	if !only.Fits(only.Len(), root.Jobs) {
		return errors.New("Only must have a job, and none that the sweep lacks") //nolint:staticcheck // it is a field's name
	}
	root.Only, root.CommandJobs, root.Jobs = only, root.Jobs, only.Len()
	for i, src := range l.sources {
		c := &root.Columns[i]
		if src == nil || c.Len == 1 {
			continue
		}
		if l.parts[i] == nil {
			return errors.New(c.Name + ": Only needs arrays in memory, Files or a PartedSource")
		}
		taken := itemsOf(c, only)
		var wanted Subset // bytes
		var offset int64
		declared := c.Stacks[0].Like.Type
		c.Stored, c.Stacks = &Subset{}, nil
		for item := range c.Len {
			like, _ := src.Describe(item)
			like.Type = declared
			if taken[item] {
				c.Stored.Add(item, 1)
				c.Push(like)
				wanted.Add(offset, like.Size())
			}
			offset += like.Size()
		}
		l.parts[i] = cutParts(l.parts[i], &wanted)
		l.sources[i] = someParts{src, l.parts[i]}
	}
	return nil
}

// itemsOf marks the items of a column that some jobs take.
func itemsOf(c *Column, jobs *Subset) []bool {
	taken := make([]bool, c.Len)
	for some := range jobs.All() {
		first := some.First - some.First%c.Repeat
		for job := first; job <= some.Last && job < first+c.Len*c.Repeat; job += c.Repeat {
			taken[c.Item(job)] = true
		}
	}
	return taken
}

// cutParts returns the parts that write just the wanted bytes of others.
func cutParts(parts []Part, wanted *Subset) []Part {
	cut := []Part{}
	var start int64
	for _, p := range parts {
		nths := records.Range{First: wanted.Below(start), Last: wanted.Below(start+p.Size) - 1}
		switch ranges := slices.Collect(wanted.Ranges(nths)); {
		case p.Path != "":
			for _, r := range ranges {
				own := p
				own.Offset, own.Size = p.Offset+r.First-start, r.Count()
				cut = append(cut, own)
			}
		case nths.Count() == p.Size:
			cut = append(cut, p)
		case nths.Count() > 0:
			cut = append(cut, Part{Size: nths.Count(), Data: excerpt{whole: p, at: start, ranges: ranges}})
		}
		start += p.Size
	}
	return cut
}

// someParts is a Source whose data is cut down to some parts.
type someParts struct {
	Source
	parts []Part
}

func (s someParts) WriteTo(w io.Writer) (int64, error) { return WriteParts(w, s.parts) }

// An excerpt is ranges of a part that can only be read from its start, as a compressed one can.
type excerpt struct {
	whole  Part
	at     int64 // the number of the next byte
	ranges []records.Range
	to     io.Writer
}

func (e excerpt) WriteTo(w io.Writer) (int64, error) {
	counter := &records.CountingWriter{To: w}
	e.to = counter
	_, err := e.whole.WriteTo(&e)
	return counter.Bytes, err
}

func (e *excerpt) Write(p []byte) (int, error) {
	given := records.Range{First: e.at, Last: e.at + int64(len(p)) - 1}
	e.at = given.Last + 1
	for ; len(e.ranges) > 0 && e.ranges[0].First <= given.Last; e.ranges = e.ranges[1:] {
		some := e.ranges[0].Overlap(given)
		if _, err := e.to.Write(p[some.First-given.First:][:some.Count()]); err != nil {
			return 0, err
		}
		if e.ranges[0].Last > given.Last {
			break
		}
	}
	return len(p), nil
}

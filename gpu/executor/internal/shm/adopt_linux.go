package shm

import (
	"fmt"
	"io/fs"
	"os"
	"slices"
)

// Adopt returns the segment of a file that has a Margin at each end, and takes
// the file over. The mapping outlasts its last Release by a few seconds, so a
// file that is used again and again is mapped once, here and in the children.
func (p *Pool) Adopt(file *os.File) (s *Segment, err error) {
	defer func() {
		if s == nil || s.file != file {
			_ = file.Close()
		}
	}()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	if known := p.adopted(info); known != nil {
		return known, nil
	}
	if !info.Mode().IsRegular() || info.Size() <= 2*Margin {
		return nil, fmt.Errorf("%s has no room between its margins", file.Name())
	}
	mapping, err := Map(file, true)
	if err != nil {
		return nil, err
	}
	return p.add(&Segment{file: file, mapping: mapping, adopted: info, users: 1}), nil
}

func (p *Pool) adopted(info fs.FileInfo) *Segment {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, s := range p.all {
		if s.adopted != nil && os.SameFile(s.adopted, info) && s.adopted.Size() == info.Size() {
			s.users++
			p.idle = slices.DeleteFunc(p.idle, func(idle *Segment) bool { return idle == s })
			return s
		}
	}
	return nil
}

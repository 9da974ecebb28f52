// Package inorder makes the parts of a stream on several cores, and writes them one after another.
package inorder

import (
	"bytes"
	"io"
	"sync"
	"sync/atomic"

	"github.com/clfleet/clfleet/internal/panics"
)

// mostHeld is how much a part may write before it has to wait for its turn.
const mostHeld = 8 << 20

var buffers = sync.Pool{New: func() any { return new(bytes.Buffer) }}

// A Writer is a stream of parts. It is for one goroutine, which must call Wait.
type Writer struct {
	to     io.Writer
	slots  chan struct{}
	last   *turn
	failed atomic.Bool
}

// A turn ends when a part and all before it have been written.
type turn struct {
	ended chan struct{}
	err   error // the first of them all
}

func (t *turn) await() error {
	<-t.ended
	return t.err
}

// New returns a Writer that has up to limit parts in the making.
func New(to io.Writer, limit int) *Writer {
	first := &turn{ended: make(chan struct{})}
	close(first.ended)
	return &Writer{to: to, slots: make(chan struct{}, limit), last: first}
}

// Go starts the next part, as soon as there is room for it. Once a part has
// failed it returns false, and starts nothing.
func (w *Writer) Go(write func(io.Writer) error) bool {
	w.slots <- struct{}{}
	if w.failed.Load() {
		<-w.slots
		return false
	}
	p := &part{to: w.to, before: w.last, held: buffers.Get().(*bytes.Buffer)}
	own := &turn{ended: make(chan struct{})}
	w.last = own
	go func() {
		made := panics.Catch(func() error { return write(p) })
		own.err = panics.Catch(func() error { return p.end(made) })
		if own.err != nil {
			w.failed.Store(true)
		}
		<-w.slots
		close(own.ended)
	}()
	return true
}

// Wait returns when all parts have ended, with the error of the first that failed.
func (w *Writer) Wait() error { return w.last.await() }

type part struct {
	to     io.Writer
	before *turn
	held   *bytes.Buffer
}

func (p *part) Write(data []byte) (int, error) {
	if p.held.Len()+len(data) <= mostHeld {
		return p.held.Write(data)
	}
	if err := p.flush(); err != nil {
		return 0, err
	}
	return p.to.Write(data)
}

func (p *part) flush() error {
	if err := p.before.await(); err != nil {
		return err
	}
	_, err := p.held.WriteTo(p.to)
	return err
}

// end writes the rest of a part that was made without an error.
func (p *part) end(err error) error {
	defer buffers.Put(p.held)
	defer p.held.Reset()
	if err == nil {
		return p.flush()
	}
	if earlier := p.before.await(); earlier != nil {
		return earlier
	}
	return err
}

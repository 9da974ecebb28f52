package serve

import (
	"bufio"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"sync"

	"github.com/clfleet/clfleet/cmd/submit/internal/tell"
)

// A frame is the lengths of its head and of its body, in eight little-endian bytes each, a head of JSON, and a body.
const (
	prefixSize = 16
	maxFrame   = 1 << 40
	linkBuffer = 64 << 10
)

// link carries frames. Any goroutine may send, and one receives.
type link struct {
	in     *bufio.Reader
	broken func() // is called when a frame cannot be sent

	mu  sync.Mutex
	out *bufio.Writer
}

func newLink(conn io.ReadWriter, broken func()) *link {
	return &link{in: bufio.NewReaderSize(conn, linkBuffer), out: bufio.NewWriterSize(conn, linkBuffer), broken: broken}
}

func (l *link) receive() (o *order, body []byte, err error) {
	var prefix [prefixSize]byte
	if _, err := io.ReadFull(l.in, prefix[:]); err != nil {
		return nil, nil, err
	}
	headSize, bodySize := binary.LittleEndian.Uint64(prefix[:]), binary.LittleEndian.Uint64(prefix[8:])
	if max(headSize, bodySize) > maxFrame {
		return nil, nil, fmt.Errorf("%w: it starts with %q", errFrame, prefix)
	}
	frame := make([]byte, headSize+bodySize)
	if _, err := io.ReadFull(l.in, frame); err != nil {
		return nil, nil, err
	}
	o = &order{}
	if err := json.Unmarshal(frame[:headSize], o); err != nil {
		return nil, nil, fmt.Errorf("%w: %w", errFrame, err)
	}
	return o, frame[headSize:], nil
}

// send sends a frame, and those that were held back.
func (l *link) send(r reply, body ...[]byte) { l.write(r, body, true) }

// hold lets a frame wait for the next, which spares Python a wake-up.
func (l *link) hold(r reply, body ...[]byte) { l.write(r, body, false) }

func (l *link) write(r reply, body [][]byte, flush bool) {
	r.Text = tell.Printable(r.Text)
	head, err := json.Marshal(r)
	size := 0
	for _, part := range body {
		size += len(part)
	}
	prefix := binary.LittleEndian.AppendUint64(make([]byte, 0, prefixSize), uint64(len(head)))
	prefix = binary.LittleEndian.AppendUint64(prefix, uint64(size))
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, part := range append([][]byte{prefix, head}, body...) {
		if err == nil {
			_, err = l.out.Write(part)
		}
	}
	if err == nil && flush {
		err = l.out.Flush()
	}
	if err != nil {
		l.broken()
	}
}

// say tells the user some lines, if there are any.
func (l *link) say(id int64, lines string) {
	if lines != "" {
		l.send(reply{Op: "say", ID: id, Text: lines})
	}
}

// Write takes whole log lines.
func (l *link) Write(p []byte) (int, error) {
	l.say(0, string(p))
	return len(p), nil
}

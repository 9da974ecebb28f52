package child

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"

	"github.com/vmihailenco/msgpack/v5"
	"golang.org/x/sys/unix"
)

const (
	maxMessage = 256 << 20
	// keptBuffer is the most that a buffer stays at after a large message.
	keptBuffer = 1 << 20
	headerSize = 4
)

// This file is the link: msgpack messages and open files, over a socket pair that
// nothing else writes to.

// newPair returns the two ends of a new link.
func newPair() (ours, theirs *os.File, err error) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, os.NewSyscallError("socketpair", err)
	}
	return os.NewFile(uintptr(fds[0]), "link"), os.NewFile(uintptr(fds[1]), "link"), nil
}

// A link is one end. It sends values of type S and receives values of type R.
// Any number of goroutines may send; one receives.
type link[S, R any] struct {
	socket *socket

	sending sync.Mutex // guards out and encoder
	out     bytes.Buffer
	encoder *msgpack.Encoder

	reader  *bufio.Reader
	in      bytes.Buffer
	decoder *msgpack.Decoder
}

// openLink takes over one end of a pair.
func openLink[S, R any](file *os.File) (*link[S, R], error) {
	conn, err := net.FileConn(file)
	_ = file.Close()
	if err != nil {
		return nil, err
	}
	unixConn, ok := conn.(*net.UnixConn)
	if !ok {
		return nil, errors.Join(errors.New("the link is not a Unix socket"), conn.Close())
	}
	c := &link[S, R]{socket: &socket{UnixConn: unixConn, control: make([]byte, unix.CmsgSpace(4))}}
	c.reader = bufio.NewReaderSize(c.socket, 16<<10)
	c.encoder = msgpack.NewEncoder(&c.out)
	c.encoder.UseArrayEncodedStructs(true) // both ends are the same program
	c.decoder = msgpack.NewDecoder(&c.in)
	return c, nil
}

// Send writes one message, and with it a file unless that is nil.
func (c *link[S, R]) Send(message *S, file *os.File) error {
	c.sending.Lock()
	defer c.sending.Unlock()
	defer recycle(&c.out)
	var header [headerSize]byte
	c.out.Write(header[:])
	if err := c.encoder.Encode(message); err != nil {
		return err
	}
	frame := c.out.Bytes()
	if len(frame) > maxMessage {
		return tooLong(len(frame))
	}
	binary.LittleEndian.PutUint32(frame, uint32(len(frame)-headerSize))
	if file != nil {
		n, _, err := c.socket.WriteMsgUnix(frame, unix.UnixRights(int(file.Fd())), nil)
		frame = frame[max(n, 0):]
		if err != nil || len(frame) == 0 {
			return err
		}
	}
	_, err := c.socket.Write(frame)
	return err
}

// Receive waits for the next message. It returns io.EOF once the other end is closed.
func (c *link[S, R]) Receive() (*R, error) {
	defer recycle(&c.in)
	var header [headerSize]byte
	if _, err := io.ReadFull(c.reader, header[:]); err != nil {
		return nil, err
	}
	size := int64(binary.LittleEndian.Uint32(header[:]))
	if size > maxMessage {
		return nil, tooLong(int(size))
	}
	if _, err := io.CopyN(&c.in, c.reader, size); err != nil {
		return nil, err
	}
	message := new(R)
	return message, c.decoder.Decode(message)
}

// File takes the oldest file that has come with a message, or nil.
func (c *link[S, R]) File() *os.File {
	if len(c.socket.files) == 0 {
		return nil
	}
	file := c.socket.files[0]
	c.socket.files = c.socket.files[1:]
	return file
}

// Close ends the link, and any Send or Receive that is waiting.
func (c *link[S, R]) Close() error { return c.socket.Close() }

func tooLong(size int) error {
	return fmt.Errorf("a message of %d bytes is over the executor's limit of %d", size, maxMessage)
}

func recycle(b *bytes.Buffer) {
	b.Reset()
	if b.Cap() > keptBuffer {
		*b = bytes.Buffer{}
	}
}

// socket is a reader that keeps the files that arrive among the bytes.
type socket struct {
	*net.UnixConn
	control []byte
	files   []*os.File
}

func (s *socket) Read(p []byte) (int, error) {
	n, controlled, _, _, err := s.ReadMsgUnix(p, s.control)
	if err != nil {
		return 0, err
	}
	messages, err := unix.ParseSocketControlMessage(s.control[:controlled])
	for _, message := range messages {
		fds, _ := unix.ParseUnixRights(&message)
		for _, fd := range fds {
			s.files = append(s.files, os.NewFile(uintptr(fd), "shared memory"))
		}
	}
	return n, err
}

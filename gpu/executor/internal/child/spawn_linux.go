package child

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/clfleet/clfleet/gpu/executor/internal/sandbox"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/sharedlib"
)

// A peer is a child as its parent sees it.
type peer[C, R, S any] struct {
	link   *link[call[C], reply[R, S]]
	cmd    *exec.Cmd
	stderr tail
	dead   chan struct{} // closed once the process is gone, and with it its hold on the device

	mu      sync.Mutex // guards the rest
	lastID  uint64
	pending map[uint64]*exchange[R, S]
	cause   error // why it died, or is being killed
}

// An exchange is a call that waits for its reply.
type exchange[R, S any] struct {
	id    uint64
	reply chan *reply[R, S] // closed if the child dies first
	clock func(clockChange)
}

func spawn[C, R, S any](confine Confinement) (*peer[C, R, S], error) {
	dir := confine.Dir
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, fmt.Errorf("making the compile cache's folder: %w", err)
	}
	ours, theirs, err := newPair()
	if err != nil {
		return nil, err
	}
	defer theirs.Close()
	c := &peer[C, R, S]{dead: make(chan struct{}), pending: map[uint64]*exchange[R, S]{}}
	if c.link, err = openLink[call[C], reply[R, S]](ours); err != nil {
		return nil, err
	}
	c.cmd = &exec.Cmd{
		Path:       sandbox.Self,
		Args:       append([]string{childName, modeConfine, dir}, confine.Readable...),
		Env:        slices.Concat(sandbox.Environment(os.Environ(), dir, confine.Variables), sharedlib.Variables(), confine.Settings),
		Dir:        dir,
		Stderr:     &c.stderr,
		ExtraFiles: []*os.File{theirs},
		WaitDelay:  100 * time.Millisecond, // a linker that it started may hold stderr open
		// A group of its own keeps the terminal's Ctrl-C away: the parent decides when it ends.
		SysProcAttr: &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL},
	}
	started := make(chan error)
	go c.supervise(started)
	if err := <-started; err != nil {
		return nil, errors.Join(fmt.Errorf("starting the executor: %w", err), c.link.Close())
	}
	return c, nil
}

func (c *peer[C, R, S]) supervise(started chan<- error) {
	// Pdeathsig fires when the thread that started the child ends, so that
	// thread is kept for as long as the child lives.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	err := c.cmd.Start()
	started <- err
	if err != nil {
		return
	}
	var receiver sync.WaitGroup
	receiver.Go(c.receive)
	_ = c.cmd.Wait() // ProcessState says more
	_ = c.link.Close()
	receiver.Wait()

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause == nil {
		c.cause = crash(c.cmd.ProcessState, &c.stderr)
	}
	close(c.dead)
	for _, x := range c.pending {
		close(x.reply)
	}
	c.pending = nil
}

// wasKilled reports whether a child that is dead got a signal that is no fault of its own.
// It ignores all of them but SIGKILL, once it has had the time to.
func (c *peer[C, R, S]) wasKilled() bool {
	status, _ := c.cmd.ProcessState.Sys().(syscall.WaitStatus)
	return slices.Contains([]syscall.Signal{syscall.SIGKILL, syscall.SIGTERM, syscall.SIGINT, syscall.SIGHUP}, status.Signal())
}

func crash(state *os.ProcessState, written *tail) error {
	status, _ := state.Sys().(syscall.WaitStatus)
	stderr := written.String()
	_, message, panicked := strings.Cut("\n"+stderr, "\npanic: ")
	switch {
	case panicked && written.stack != nil:
		return fmt.Errorf("%w: %w", ErrCrashed, &panics.Error{Message: message, Stack: string(written.stack)})
	case status.Signaled() && status.Signal() == syscall.SIGKILL:
		return fmt.Errorf("%w: %w", ErrCrashed, ErrSigkill)
	case status.Signaled() && (status.Signal() == syscall.SIGSEGV || status.Signal() == syscall.SIGBUS):
		return fmt.Errorf("%w: %s; look for a wild pointer or index, a write through a const pointer, or a very large private array", ErrCrashed, status.Signal())
	case stderr != "":
		return fmt.Errorf("%w: %s; it last wrote: %s", ErrCrashed, state, stderr)
	default:
		return fmt.Errorf("%w: %s", ErrCrashed, state)
	}
}

func (c *peer[C, R, S]) receive() {
	for {
		r, err := c.link.Receive()
		if err != nil {
			// A child that is dying closes the link first, and its signal is the better report.
			time.AfterFunc(grace, func() { c.kill(fmt.Errorf("%w: %w", ErrCrashed, err)) })
			return
		}
		if r.Err != nil && r.Err.Is(ErrCrashed) {
			c.kill(r.Err)
			return
		}
		c.mu.Lock()
		x := c.pending[r.ID]
		if r.Clock == 0 {
			delete(c.pending, r.ID)
		}
		c.mu.Unlock()
		switch {
		case x != nil && r.Clock == 0:
			x.reply <- r
		case x != nil && x.clock != nil:
			x.clock(r.Clock)
		}
	}
}

// kill ends the child, and gives cause to the calls in flight.
func (c *peer[C, R, S]) kill(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.cause == nil {
		c.cause = cause
		_ = c.cmd.Process.Kill() // fails only if it is gone
	}
}

func (c *peer[C, R, S]) close() {
	c.kill(ErrKilled)
	<-c.dead
}

// expect registers a call that is about to be sent.
func (c *peer[C, R, S]) expect(clock func(clockChange)) *exchange[R, S] {
	x := &exchange[R, S]{reply: make(chan *reply[R, S], 1), clock: clock}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.pending == nil {
		close(x.reply)
		return x
	}
	c.lastID++
	x.id = c.lastID
	c.pending[x.id] = x
	return x
}

// send gives up on the child if the link fails, as the two could then disagree
// on what it holds. Whoever waits for a reply learns of that.
func (c *peer[C, R, S]) send(message *call[C], file *os.File) {
	if err := c.link.Send(message, file); err != nil {
		time.AfterFunc(grace, func() { c.kill(fmt.Errorf("%w: %w", ErrCrashed, err)) })
	}
}

// outcome turns what came from an exchange into a reply or an error.
func (c *peer[C, R, S]) outcome(r *reply[R, S]) (*reply[R, S], error) {
	switch {
	case r == nil:
		return nil, c.cause // final, since the child is dead
	case r.Err != nil:
		return nil, r.Err
	default:
		return r, nil
	}
}

// ask makes a call that holds none of the caller's memory, and so can be left
// behind when ctx ends.
func (c *peer[C, R, S]) ask(ctx context.Context, message *call[C]) (*reply[R, S], error) {
	x := c.expect(nil)
	message.ID = x.id
	go c.send(message, nil) // a frozen child would block it
	select {
	case r := <-x.reply:
		return c.outcome(r)
	case <-ctx.Done():
		go c.send(&call[C]{Op: opCancel, ID: x.id}, nil)
		return nil, context.Cause(ctx)
	}
}

// tail keeps the end of a child's standard error, for the report of its death.
type tail struct {
	text  []byte
	stack []byte // the start of what Go prints after a panic or a fatal signal
}

func (t *tail) Write(p []byte) (int, error) {
	const kept, keptOfStack = 2048, 16 << 10
	if t.stack != nil {
		t.stack = append(t.stack, p...)[:min(len(t.stack)+len(p), keptOfStack)]
		return len(p), nil
	}
	t.text = append(t.text, p...)
	if i := bytes.Index(t.text, []byte("\ngoroutine ")); i >= 0 {
		t.text, t.stack = t.text[:i], bytes.Clone(t.text[i+1:])
	}
	t.text = append(t.text[:0], t.text[max(len(t.text)-kept, 0):]...)
	return len(p), nil
}

func (t *tail) String() string { return strings.TrimSpace(strings.ToValidUTF8(string(t.text), "?")) }

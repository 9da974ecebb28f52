package records

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/panics"
	"github.com/clfleet/clfleet/internal/runstore/files"
)

// A process that cannot reach a file asks all others who can, and then asks the
// first of them for the bytes. None of this is stored.
const (
	findSubject = "clfleet.files.find"
	readPrefix  = "clfleet.files.read."

	headerServer = "Clfleet-Server" // where the answerer takes reads
	// An answer with one of these has no bytes. The value says why.
	headerChanged    = "Clfleet-Changed"
	headerOutOfReach = "Clfleet-Out-Of-Reach"

	// A search ends when answers stop coming.
	firstAnswer = 2 * time.Second
	nextAnswer  = 250 * time.Millisecond
	// verdictLife is how long a folder's changed files are believed without asking others.
	verdictLife = 5 * time.Second
)

type fileRequest struct {
	Path    string        `msgpack:"path"`
	Version files.Version `msgpack:"stamp"`
	Offset  int64         `msgpack:"offset"`
	Size    int64         `msgpack:"size"`
}

// Serve reads the files of an Access for other processes, until stop is called.
func (s *Streams) Serve(access *files.Access) (stop func(), err error) {
	own := readPrefix + randomToken()
	answering := panics.NewGroup()
	answering.SetLimit(2 * window)
	var mu sync.Mutex // keeps an answer from starting during the wait for the last
	stopped := false
	handle := func(m *nats.Msg) {
		mu.Lock()
		defer mu.Unlock()
		if !stopped {
			answering.Go(func() error {
				err := panics.Catch(func() error { return answerRead(m, access, own) })
				panics.Log(s.conn.Logger(), err)
				return err
			})
		}
	}
	finds, findErr := s.conn.NATS.Subscribe(findSubject, handle)
	reads, readErr := s.conn.NATS.Subscribe(own, handle)
	stop = func() {
		broker.Unsubscribe(finds, reads)
		mu.Lock()
		defer mu.Unlock()
		stopped = true
		_ = answering.Wait() // whoever got no answer asks again
	}
	if err := errors.Join(findErr, readErr); err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

func answerRead(m *nats.Msg, access *files.Access, server string) error {
	request, err := Unmarshal[fileRequest](m.Data)
	// An answer goes only to an inbox, so that none can be made to land in a stream.
	if err != nil || request.Size < 0 || request.Size > maxChunk || !isInbox(m.Reply) {
		return err
	}
	buffer := files.NewBuffer()
	defer buffer.Release()
	answer := &nats.Msg{Header: nats.Header{headerServer: {server}}, Data: buffer.Bytes[:request.Size]}
	if fault, ok := errors.AsType[*files.Error](access.ReadAt(request.Path, request.Version, answer.Data, request.Offset)); ok {
		answer.Data = nil
		if errors.Is(fault, files.ErrChanged) {
			answer.Header.Set(headerChanged, fault.Detail)
		} else {
			answer.Header.Set(headerOutOfReach, fault.Detail)
		}
	}
	return m.RespondMsg(answer)
}

func faultIn(answer *nats.Msg, file string) error {
	if detail := answer.Header.Get(headerChanged); detail != "" {
		return &files.Error{Path: file, Kind: files.ErrChanged, Detail: detail}
	}
	if detail := answer.Header.Get(headerOutOfReach); detail != "" {
		return &files.Error{Path: file, Kind: files.ErrOutOfReach, Detail: detail}
	}
	return nil
}

// A FileError is why the bytes of a body from Start to End cannot be read.
type FileError struct {
	Fault      *files.Error
	Start, End int64
	Spooled    bool // the file is the store's, and not the user's
	// The file as the record has it.
	path    string
	version files.Version
}

func (e *FileError) Error() string { return e.Fault.Error() }
func (e *FileError) Unwrap() error { return e.Fault }

// readFile waits for a file that nobody can reach as long as Streams.Patience allows.
func (b Body) readFile(ctx context.Context, e *extent, p []byte, offset int64) error {
	source := func(file string, version files.Version, p []byte, offset int64) error {
		return b.streams.readFile(ctx, b.access, fileRequest{file, version, offset, int64(len(p))}, p)
	}
	for start := time.Now(); ; {
		err := e.file.Read(source, p, offset)
		fault, ok := errors.AsType[*files.Error](err)
		if !ok {
			return err
		}
		if errors.Is(fault, files.ErrChanged) || time.Since(start) >= b.streams.Patience {
			named := *fault
			named.Path = b.access.Name(fault.Path)
			return &FileError{&named, e.start, e.start + e.size, !e.isUsers(), e.file.Path, e.file.CheckedVersion()}
		}
		if err := Sleep(ctx, time.Second); err != nil {
			return err
		}
	}
}

// Reachable reports whether the read that failed would now get further than files.ErrOutOfReach.
func (s *Streams) Reachable(ctx context.Context, access *files.Access, failed *FileError) bool {
	err := s.readFile(ctx, access, fileRequest{Path: failed.path, Version: failed.version}, nil)
	return err == nil || errors.Is(err, files.ErrChanged)
}

// readFile reads here if it can, and else elsewhere. Even a file that seems
// changed is looked for elsewhere, since this machine's view may be at fault.
func (s *Streams) readFile(ctx context.Context, access *files.Access, request fileRequest, p []byte) error {
	local := access.ReadAt(request.Path, request.Version, p, request.Offset)
	if local == nil {
		return nil
	}
	folder := path.Dir(request.Path)
	if errors.Is(local, files.ErrChanged) && s.hasVerdict(folder) {
		return local
	}
	if server, ok := s.servers.Get(folder); ok && s.fetch(ctx, server, request, p) == nil {
		return nil
	}
	server, err := s.find(ctx, request, local)
	if err == nil {
		s.servers.Add(folder, server)
		return s.fetch(ctx, server, request, p)
	}
	s.servers.Remove(folder)
	if errors.Is(err, files.ErrChanged) && !s.hasVerdict(folder) {
		s.verdicts.Add(folder, time.Now())
	}
	return cmp.Or(context.Cause(ctx), err)
}

// hasVerdict reports whether a file of a folder has just been found changed, by all who answered.
func (s *Streams) hasVerdict(folder string) bool {
	since, ok := s.verdicts.Get(folder)
	return ok && time.Since(since) < verdictLife
}

// find returns where to ask for a file. Without such a place, it returns the most telling fault.
func (s *Streams) find(ctx context.Context, request fileRequest, fault error) (server string, _ error) {
	// The last byte stands for the rest.
	last := min(request.Size, 1)
	request.Offset, request.Size = request.Offset+request.Size-last, last
	question, err := Encode(request)
	if err != nil {
		return "", err
	}
	// Where the question cannot be put, this machine's own fault stands.
	_ = s.Ask(ctx, findSubject, question, firstAnswer, func(answer *nats.Msg) time.Duration {
		remote := faultIn(answer, request.Path)
		if at := answer.Header.Get(headerServer); remote == nil && isServer(at) {
			server, fault = at, nil
			return 0
		}
		if errors.Is(remote, files.ErrChanged) && !errors.Is(fault, files.ErrChanged) {
			fault = remote
		}
		if errors.Is(fault, files.ErrChanged) && s.hasVerdict(path.Dir(request.Path)) {
			return 0
		}
		return nextAnswer
	})
	return server, fault
}

func (s *Streams) fetch(ctx context.Context, server string, request fileRequest, p []byte) error {
	for piece := range slices.Chunk(p, s.maxData()) {
		request.Size = int64(len(piece))
		question, err := Encode(request)
		if err != nil {
			return err
		}
		asking, cancel := context.WithTimeout(ctx, attemptTimeout)
		answer, err := s.conn.NATS.RequestWithContext(asking, server, question)
		cancel()
		if err == nil && faultIn(answer, request.Path) != nil {
			return faultIn(answer, request.Path)
		}
		if err != nil || len(answer.Data) != len(piece) {
			return cmp.Or[error](context.Cause(ctx), &files.Error{Path: request.Path, Kind: files.ErrOutOfReach, Detail: "the process that has it does not answer"})
		}
		request.Offset += int64(copy(piece, answer.Data))
	}
	return nil
}

func isInbox(subject string) bool { return strings.HasPrefix(subject, nats.InboxPrefix) }

func isServer(subject string) bool {
	token, ok := strings.CutPrefix(subject, readPrefix)
	return ok && ValidToken(token)
}

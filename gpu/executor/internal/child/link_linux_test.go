package child

import (
	"encoding/binary"
	"errors"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func linkedPair(t *testing.T) (a, b *link[remoteError, remoteError]) {
	t.Helper()
	ours, theirs, err := newPair()
	must.Succeed(t, err)
	a, errA := openLink[remoteError, remoteError](ours)
	b, errB := openLink[remoteError, remoteError](theirs)
	must.Succeed(t, errors.Join(errA, errB))
	t.Cleanup(func() { _, _ = a.Close(), b.Close() })
	return a, b
}

func TestALongErrorCrossesTheLinkWithItsCause(t *testing.T) {
	a, b := linkedPair(t)
	sent := remote(ErrCrashed)
	sent.Runaway = &Runaway{strings.Repeat("x", 2*keptBuffer)}
	done := make(chan error)
	go func() { done <- a.Send(sent, nil) }()
	got, err := b.Receive()
	must.Succeed(t, errors.Join(err, <-done))
	if !errors.Is(got, ErrCrashed) || errors.Unwrap(got).Error() != sent.Runaway.Message || b.File() != nil {
		t.Errorf("got %v, with another cause or a file", got)
	}
	if a.out.Cap()+b.in.Cap() > keptBuffer {
		t.Error("the link keeps the memory")
	}
}

func TestAMessageThatClaimsTooMuchIsRefused(t *testing.T) {
	a, b := linkedPair(t)
	if _, err := a.socket.Write(binary.LittleEndian.AppendUint32(nil, maxMessage+1)); err != nil {
		t.Fatal(err)
	}
	if _, err := b.Receive(); err == nil || !strings.Contains(err.Error(), "over the executor's limit") {
		t.Errorf("got %v", err)
	}
}

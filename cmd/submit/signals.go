package main

import (
	"context"
	"os"
	"os/signal"
	"sync/atomic"
	"syscall"
)

// signals ends the command's context on Ctrl-C or SIGTERM. A further signal
// then kills the process.
type signals struct {
	received chan os.Signal
	done     chan struct{}
	// onInterrupt, if set, takes the next Ctrl-C instead.
	onInterrupt atomic.Pointer[chan struct{}]
}

// signalError is the cause of a context that a signal ended.
type signalError struct{ signal syscall.Signal }

func (e signalError) Error() string { return e.signal.String() }

// exitCode is what a shell reports for a process that the signal killed.
func (e signalError) exitCode() int { return 128 + int(e.signal) }

func watchSignals() (context.Context, *signals) {
	ctx, cancel := context.WithCancelCause(context.Background())
	s := &signals{received: make(chan os.Signal, 1), done: make(chan struct{})}
	signal.Notify(s.received, os.Interrupt, syscall.SIGTERM)
	go func() {
		defer close(s.done)
		for sig := range s.received {
			if sig == os.Interrupt {
				if taker := s.onInterrupt.Swap(nil); taker != nil {
					close(*taker)
					continue
				}
			}
			number, _ := sig.(syscall.Signal)
			cancel(signalError{number})
			signal.Stop(s.received)
		}
		cancel(nil)
	}()
	return ctx, s
}

// takeInterrupt makes the next Ctrl-C close a channel, until release is called.
func (s *signals) takeInterrupt() (interrupted <-chan struct{}, release func()) {
	taker := make(chan struct{})
	s.onInterrupt.Store(&taker)
	return taker, func() { s.onInterrupt.Store(nil) }
}

func (s *signals) close() {
	signal.Stop(s.received)
	close(s.received)
	<-s.done
}

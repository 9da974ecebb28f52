package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"runtime"
	"sync"
	"syscall"
	"time"

	"github.com/clfleet/clfleet/internal/hostmemory"
	"github.com/clfleet/clfleet/jobs"
	"github.com/clfleet/clfleet/telemetry/metrics"
	"github.com/clfleet/clfleet/worker"
)

func serve(ctx context.Context, opts options, log *slog.Logger) error {
	// The heap is small beside the messages that pass through it, and would be collected every
	// few of them. This is never touched and takes no memory, but the collector counts it.
	defer runtime.KeepAlive(make([]byte, 24<<20))
	hostmemory.BoundRuntime(2)
	// Ctrl-C also ends the tee in `worker 2>&1 | tee log`, and the next line of the log would then be fatal.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	running, lingering, stop := twoSignals(ctx)
	defer stop()
	err := serveUntil(running, lingering, opts, log)
	if running.Err() != nil && errors.Is(err, context.Canceled) {
		return nil // it was asked to stop while it started
	}
	return err
}

func serveUntil(running, lingering context.Context, opts options, log *slog.Logger) (err error) {
	opts.Connection.Logger, opts.Work.Logger = log, log
	client, err := jobs.Connect(running, opts.Connection)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, client.Close()) }()
	if opts.Listen != "" {
		file, err := client.Conn().Listen(running, opts.Listen)
		if err != nil {
			return err
		}
		log.Info("listening; copy the join file to other machines and name it in CLFLEET_JOIN", "address", opts.Listen, "join_file", file)
		if opts.SlurmWorkers > 0 {
			allocator, startErr := startSlurm(client, opts, file, log)
			if startErr != nil {
				return startErr
			}
			defer func() { err = errors.Join(err, allocator.Stop(lingering)) }()
			opts.Device, opts.ExitWhenIdle = []string{worker.NoDevice}, 0 // they were for Slurm's workers
		}
	}

	// The address is taken first, so that a worker that cannot be watched takes no batch.
	var listener net.Listener
	mux := http.NewServeMux()
	if opts.HTTP != "" {
		listener, err = new(net.ListenConfig).Listen(running, "tcp", opts.HTTP)
		if err != nil {
			return err
		}
		defer func() { _ = listener.Close() }() // the server has closed it, if it came to run
		provider, handler, err := metrics.New(running, "clfleet")
		if err != nil {
			return err
		}
		defer func() { _ = provider.Shutdown(lingering) }() // it is only ever read from, and has nothing to flush
		opts.MeterProvider = provider
		mux.Handle("GET /metrics", handler)
	}

	w, err := worker.Start(running, client, opts.Work)
	if err != nil {
		return err
	}
	if listener != nil {
		mux.Handle("GET /healthz", probe(func(context.Context) error { return w.Healthy() }))
		mux.Handle("GET /readyz", probe(w.Ready))
		defer serveHTTP(listener, mux, log)()
	}
	if opts.ExitWhenIdle > 0 {
		switch err := w.AwaitIdle(running, opts.ExitWhenIdle); {
		case err == nil:
			log.Info("idle; draining", "for", opts.ExitWhenIdle)
			return w.Drain(lingering)
		case errors.Is(err, jobs.ErrUnavailable):
			now, cancel := context.WithCancel(lingering)
			cancel()
			_ = w.Drain(now) // it can hand nothing back, and its executors are killed whatever it says
			return err
		}
	}
	<-running.Done()
	log.Info("draining; signal again to stop at once")
	return w.Drain(lingering)
}

// twoSignals returns contexts that end at the first signal and at the second.
// A hangup is never the second, since a terminal that closes may send several.
func twoSignals(ctx context.Context) (first, second context.Context, stop func()) {
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	second, endSecond := context.WithCancel(ctx)
	first, endFirst := context.WithCancel(second)
	stopHangups := func() {}
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup
		first, stopHangups = signal.NotifyContext(first, syscall.SIGHUP)
	}
	var waiting sync.WaitGroup
	waiting.Go(func() {
		for _, end := range []context.CancelFunc{endFirst, endSecond} {
			select {
			case <-signals:
			case <-second.Done():
			}
			end()
		}
	})
	return first, second, func() { signal.Stop(signals); stopHangups(); endSecond(); waiting.Wait() }
}

func serveHTTP(listener net.Listener, handler http.Handler, log *slog.Logger) (stop func()) {
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	log.Info("serving metrics and health", "address", listener.Addr().String())
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("metrics and health are no longer served", "error", err)
		}
	})
	return func() { _ = server.Close(); serving.Wait() }
}

func probe(check func(context.Context) error) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Second)
		defer cancel()
		if err := check(ctx); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok")
	}
}

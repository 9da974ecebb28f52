package streams_test

import (
	"context"
	"fmt"

	"github.com/clfleet/clfleet/gpu/opencl"
	"github.com/clfleet/clfleet/gpu/streams"
)

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func Example() {
	ctx := context.Background()
	acc, err := opencl.OpenBest(opencl.Options{})
	check(err)
	defer acc.Close()
	pool, err := streams.New(acc, streams.Default())
	check(err)
	defer pool.Close()

	buffer, err := acc.NewBuffer(6, opencl.MemOptions{})
	check(err)
	defer buffer.Release()

	lease, err := pool.Acquire(ctx, pool.Properties())
	check(err)
	defer lease.Release()

	text := make([]byte, buffer.Size())
	check(lease.Queue().Fill(buffer, []byte("ha"), 0, buffer.Size(), opencl.Sync{}))
	check(lease.Queue().Read(buffer, 0, text, opencl.Sync{}))
	check(lease.Synchronize(ctx))
	fmt.Println(string(text))
	// Output: hahaha
}

// A released queue goes to the waiter of the highest priority.
func ExamplePool_AcquireOrEnqueue() {
	acc, err := opencl.OpenBest(opencl.Options{})
	check(err)
	defer acc.Close()
	pool, err := streams.New(acc, streams.Config{InitialQueues: 1, MinQueues: 1, MaxQueues: 1})
	check(err)
	defer pool.Close()

	only, err := pool.TryAcquire(pool.Properties())
	check(err)
	_, low, err := pool.AcquireOrEnqueue(opencl.QueueProperties{Priority: opencl.PriorityLow})
	check(err)
	defer low.Cancel()
	_, high, err := pool.AcquireOrEnqueue(opencl.QueueProperties{Priority: opencl.PriorityHigh})
	check(err)
	defer high.Cancel()

	only.Release()
	select {
	case <-low.Ready():
		fmt.Println("low goes first")
	case <-high.Ready():
		fmt.Println("high goes first")
	}
	// Output: high goes first
}

func ExampleSettings() {
	cfg, err := streams.Settings{Preset: "high-throughput", MaxQueues: new(6)}.Config()
	fmt.Println(cfg.InitialQueues, cfg.MinQueues, cfg.MaxQueues, err)

	_, err = streams.Settings{TargetHitRate: new(90.0)}.Config()
	fmt.Println(err)
	// Output:
	// 6 4 6 <nil>
	// queue pool: TargetHitRate is 90, but must be from 0 to 1
}

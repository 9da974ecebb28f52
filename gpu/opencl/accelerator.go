package opencl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/clfleet/clfleet/gpu/opencl/internal/cl"
	"github.com/clfleet/clfleet/internal/threshold"
)

// Options configures an accelerator. The zero value is a good default.
type Options struct {
	// CacheDir is a folder for compiled programs, which processes may share.
	// Empty keeps them in memory only.
	CacheDir string
	// CacheBytes bounds that folder. The default is 512 MiB.
	CacheBytes int64
	// CachePrograms bounds the programs kept in memory. The default is 128.
	CachePrograms int
	// MemoryLimit bounds all buffers and images. The default is the device's memory.
	MemoryLimit int64
	// PoolBytes bounds the idle buffers kept for reuse. The default is a quarter of MemoryLimit.
	PoolBytes int64
}

// Accelerator is an open device with a context of its own.
type Accelerator struct {
	device       Device
	adapter      Adapter
	opened       time.Time
	partSize     int64 // the most bytes that the driver gets to move at once
	registry     registry
	pool         bufferPool
	cache        *programCache
	health       healthRecord
	context      atomic.Uintptr // 0 once closed
	hadUserEvent atomic.Bool
	// background counts the goroutines inside the driver for a caller who may have left.
	background sync.WaitGroup
	// lifecycle is held by Reset and Close.
	lifecycle sync.Mutex
}

// OpenBest opens the best device that Select returns for selectors.
func OpenBest(opts Options, selectors ...string) (*Accelerator, error) {
	devices, err := Select(selectors...)
	if err != nil {
		return nil, err
	}
	return Open(devices[0], opts)
}

// Open opens a device from Devices or Select.
func Open(d Device, opts Options) (*Accelerator, error) {
	if d.id == 0 {
		return nil, fmt.Errorf("%w: Open needs a Device from Devices or Select", ErrNoDevice)
	}
	if min(opts.CacheBytes, int64(opts.CachePrograms), opts.MemoryLimit, opts.PoolBytes) < 0 {
		return nil, fmt.Errorf("opencl.Options has a negative bound: %+v", opts)
	}
	a := &Accelerator{device: d, adapter: d.Adapter(), opened: time.Now(), partSize: threshold.DriverCallBytes}
	a.pool.limit = min(cmp.Or(opts.MemoryLimit, d.GlobalMemory), d.GlobalMemory)
	a.pool.idleLimit = cmp.Or(opts.PoolBytes, a.pool.limit/4)
	cache, err := newProgramCache(&d.Info, opts)
	if err != nil {
		return nil, err
	}
	a.cache = cache
	if err := a.createContext(); err != nil {
		return nil, fmt.Errorf("open %s: %w", d.ID, err)
	}
	return a, nil
}

func (a *Accelerator) createContext() error {
	properties := [...]uintptr{cl.ContextPlatform, a.device.platform, 0}
	handle, err := cl.CreateContext.Create(uintptr(unsafe.Pointer(&properties)), 1, uintptr(unsafe.Pointer(&a.device.id)), 0, 0)
	a.context.Store(handle)
	return err
}

// ID returns the device's selector.
func (a *Accelerator) ID() string { return a.device.ID }

// Name returns the device's name.
func (a *Accelerator) Name() string { return a.device.Name }

// Info returns the device's static properties.
func (a *Accelerator) Info() Info { return a.device.Info }

// Adapter returns the adapter for the device's driver.
func (a *Accelerator) Adapter() Adapter { return a.adapter }

// Available reports whether the accelerator is open and unharmed, and the
// driver says that the device is there.
func (a *Accelerator) Available() bool {
	if a.context.Load() == 0 || a.health.poisoned.Load() {
		return false
	}
	available, err := cl.GetDeviceInfo.Query(a.device.id, cl.DeviceAvailable, 4)
	return err == nil && available != 0
}

// create calls a function that makes an object in the context.
//
//go:uintptrescapes
func (a *Accelerator) create(f *cl.Func, args ...uintptr) (uintptr, error) {
	handle := a.context.Load()
	if handle == 0 {
		return 0, fmt.Errorf("the accelerator is %w", ErrReleased)
	}
	made, err := f.Create(append([]uintptr{handle}, args...)...)
	return made, a.failed(err)
}

// Synchronize waits for the work on every queue.
func (a *Accelerator) Synchronize(ctx context.Context) error {
	_, err := a.finishQueues(ctx)
	return err
}

func (a *Accelerator) finishQueues(ctx context.Context) (int, error) {
	queues := a.registry.list(kindQueue)
	var first error
	for _, q := range queues {
		if err := q.(*Queue).Finish(ctx); !errors.Is(err, ErrReleased) {
			first = cmp.Or(first, err)
		}
	}
	return len(queues), first
}

// Close waits for the work in flight and releases everything. Nothing else may
// be creating or enqueuing on the accelerator meanwhile.
func (a *Accelerator) Close() error {
	a.lifecycle.Lock()
	defer a.lifecycle.Unlock()
	a.releaseUserEvents()
	// Failed work was reported to whoever waited for it, and must not keep memory from being freed.
	_ = a.Synchronize(context.Background())
	return a.destroyContext()
}

func (a *Accelerator) destroyContext() error {
	a.background.Wait()
	handle := a.context.Swap(0)
	if handle == 0 {
		return nil
	}
	a.cache.forget()
	a.Trim()
	for k := range kindCount {
		a.registry.destroy(k)
	}
	if err := cl.ReleaseContext.Call(handle); err != nil && !a.health.poisoned.Load() {
		return err
	}
	return nil
}

package streams

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
)

// Config describes a pool. Start from a Preset.
type Config struct {
	InitialQueues int
	MinQueues     int // that Autoscale leaves
	MaxQueues     int

	// AcquireTimeout bounds the wait for a lease. Zero leaves that to the caller.
	AcquireTimeout time.Duration

	// The properties of the first queues, and the ones that Pool.Properties reports.
	OutOfOrder bool
	Profiling  bool
	Priority   opencl.Priority

	// Autoscale moves the size between MinQueues and MaxQueues, so that at least
	// the share TargetHitRate of requests finds an idle queue. Without it every
	// request that finds none adds a queue, up to MaxQueues, and none is given up.
	Autoscale     bool
	TargetHitRate float64
}

// Default returns the preset "default".
func Default() Config {
	return Config{
		InitialQueues: 4, MinQueues: 2, MaxQueues: 16,
		AcquireTimeout: 30 * time.Second, Autoscale: true, TargetHitRate: 0.8,
	}
}

// Preset returns the configuration "default", "high-throughput" or
// "low-latency". An empty name is "default".
func Preset(name string) (Config, error) {
	switch name {
	case "", "default":
		return Default(), nil
	case "high-throughput":
		return Config{
			InitialQueues: 8, MinQueues: 4, MaxQueues: 32,
			AcquireTimeout: time.Minute, OutOfOrder: true, Autoscale: true, TargetHitRate: 0.9,
		}, nil
	case "low-latency":
		return Config{
			InitialQueues: 2, MinQueues: 1, MaxQueues: 8,
			AcquireTimeout: 10 * time.Second, TargetHitRate: 0.7,
		}, nil
	}
	return Config{}, fmt.Errorf("unknown preset %q: use default, high-throughput or low-latency", name)
}

// queueCeiling is far above what any device runs side by side. It keeps a
// mistyped size from exhausting the driver.
const queueCeiling = 1024

// Validate reports the first bad field by name.
func (c Config) Validate() error {
	switch {
	case c.MaxQueues < 1 || c.MaxQueues > queueCeiling:
		return badField("MaxQueues", c.MaxQueues, fmt.Sprintf("from 1 to %d", queueCeiling))
	case c.MinQueues < 1 || c.MinQueues > c.MaxQueues:
		return badField("MinQueues", c.MinQueues, fmt.Sprintf("from 1 to the maximum, %d", c.MaxQueues))
	case c.InitialQueues < c.MinQueues || c.InitialQueues > c.MaxQueues:
		return badField("InitialQueues", c.InitialQueues, fmt.Sprintf("from the minimum, %d, to the maximum, %d", c.MinQueues, c.MaxQueues))
	case c.AcquireTimeout < 0:
		return badField("AcquireTimeout", c.AcquireTimeout, "positive, or zero for none")
	case rank(c.Priority) < 0:
		return badField("Priority", int(c.Priority), "high, normal or low")
	case !(c.TargetHitRate >= 0 && c.TargetHitRate <= 1): // NaN fails both
		return badField("TargetHitRate", c.TargetHitRate, "from 0 to 1")
	}
	return nil
}

func badField[T any](field string, value T, want string) error {
	return fmt.Errorf("queue pool: %s is %v, but must be %s", field, value, want)
}

// Properties returns the configured properties of a queue.
func (c Config) Properties() opencl.QueueProperties {
	return opencl.QueueProperties{OutOfOrder: c.OutOfOrder, Profiling: c.Profiling, Priority: c.Priority}
}

// floor returns the fewest queues that the pool keeps.
func (c Config) floor() int {
	if c.Autoscale {
		return c.MinQueues
	}
	return c.InitialQueues
}

// Settings is a preset and a user's changes to it. A nil field keeps the
// preset's value.
type Settings struct {
	Preset         string         `desc:"queue pool preset: default, high-throughput or low-latency"`
	InitialQueues  *int           `desc:"command queues a device starts with; overrides the preset"`
	MinQueues      *int           `desc:"fewest command queues a device keeps; overrides the preset"`
	MaxQueues      *int           `desc:"most command queues a device gets; overrides the preset"`
	AcquireTimeout *time.Duration `desc:"longest wait for a command queue, 0 for no limit; overrides the preset"`
	OutOfOrder     *bool          `desc:"use out-of-order command queues; overrides the preset"`
	Profiling      *bool          `desc:"use profiling command queues; overrides the preset"`
	DriverPriority *string        `desc:"priority of command queues: high, normal or low; overrides the preset"`
	Autoscale      *bool          `desc:"size the queue pool to its load; overrides the preset"`
	TargetHitRate  *float64       `desc:"share of leases that autoscaling aims to serve at once; overrides the preset"`
}

// Config returns the preset with the changes applied, validated. The preset's
// sizes yield to those that are given, so MaxQueues = 1 needs no other change.
func (s Settings) Config() (Config, error) {
	c, err := Preset(s.Preset)
	if err != nil {
		return Config{}, err
	}
	s.resize(&c)
	c.AcquireTimeout = given(s.AcquireTimeout, c.AcquireTimeout)
	c.OutOfOrder = given(s.OutOfOrder, c.OutOfOrder)
	c.Profiling = given(s.Profiling, c.Profiling)
	c.Autoscale = given(s.Autoscale, c.Autoscale)
	c.TargetHitRate = given(s.TargetHitRate, c.TargetHitRate)
	if s.DriverPriority != nil {
		i := slices.IndexFunc(priorities[:], func(p opencl.Priority) bool { return p.String() == *s.DriverPriority })
		if i < 0 {
			return Config{}, badField("DriverPriority", strconv.Quote(*s.DriverPriority), "high, normal or low")
		}
		c.Priority = priorities[i]
	}
	return c, c.Validate()
}

// resize sets the sizes that are given, and moves the others as little as keeps them in order.
func (s Settings) resize(c *Config) {
	needed := max(given(s.MinQueues, 0), given(s.InitialQueues, 0))
	c.MaxQueues = given(s.MaxQueues, clamp(c.MaxQueues, needed, queueCeiling))
	allowed := min(c.MaxQueues, given(s.InitialQueues, c.MaxQueues))
	c.MinQueues = given(s.MinQueues, clamp(c.MinQueues, 1, max(allowed, 1)))
	c.InitialQueues = given(s.InitialQueues, clamp(c.InitialQueues, c.MinQueues, c.MaxQueues))
}

func clamp(n, least, most int) int { return min(max(n, least), most) }

func given[T any](setting *T, otherwise T) T {
	if setting != nil {
		return *setting
	}
	return otherwise
}

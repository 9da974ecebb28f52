package worker

import (
	"go.opentelemetry.io/otel/attribute"

	"github.com/clfleet/clfleet/jobs"
)

// reading is a metric that is read when it is asked for.
type reading struct {
	name, unit, about string
	counter           bool
}

type reporter func(r *reading, value float64, labels ...attribute.KeyValue)

var readings []*reading

func gauge(name, unit, about string) *reading {
	r := &reading{name: "clfleet." + name, unit: unit, about: about}
	readings = append(readings, r)
	return r
}

func counter(name, unit, about string) *reading {
	r := gauge(name, unit, about)
	r.counter = true
	return r
}

var (
	backlogJobs = gauge("backlog.jobs", "", "Unfinished jobs of a queue, in the whole fleet.")
	backlogTime = gauge("backlog", "s", "Estimated time to finish a queue's jobs; absent while none of its runs has a rate.")

	deviceUp      = gauge("device.up", "", "1 if the device's executor answers and the device is available.")
	deviceBatches = gauge("device.batches", "", "Batches that the device has in hand.")
	deviceBusy    = counter("device.busy", "s", "Time during which at least one batch was in the device's executor.")
	restarts      = counter("executor.restarts", "", "Executor processes started after the first. An executor's own counters begin again.")
	deviceErrors  = counter("device.errors", "", "Failed driver calls and commands.")
	launches      = counter("launches", "", "Launches of users' kernels.")
	handles       = gauge("opencl.handles", "", "Live OpenCL objects.")
	deviceMemory  = gauge("device.memory", "By", "Device memory, by state: used, idle in the buffer pool, and the limit.")

	poolQueues   = gauge("pool.queues", "", "Command queues, by state.")
	poolWaiters  = gauge("pool.waiters", "", "Requests that wait for a command queue.")
	poolHitRate  = gauge("pool.hit", "1", "Share of leases that were served at once.")
	poolWait     = counter("pool.wait", "s", "Time spent waiting for command queues.")
	poolTimeouts = counter("pool.timeouts", "", "Waits for a command queue that timed out.")

	cacheLookups = counter("cache.lookups", "", "Lookups of programs, buffers and shared inputs, by cache and result.")
	objectives   = counter("objective.batches", "", "Batches that met or missed a latency objective.")

	temperature = gauge("device.temperature", "Cel", "The device's temperature, where it has a sensor.")
	power       = gauge("device.power", "W", "The device's power draw, where it has a sensor.")
	utilisation = gauge("device.utilisation", "1", "The device's utilisation, where it has a sensor.")
	throttled   = gauge("device.throttled", "", "1 while the device is throttled, where it says.")
)

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}

func reportDevice(report reporter, d jobs.DeviceInfo) {
	report(deviceUp, oneIf(d.Error == "" && d.Health.Available))
	report(deviceBatches, float64(d.Batches))
	report(deviceBusy, d.Busy.Seconds())
	report(restarts, float64(d.Restarts))
	if d.Error != "" {
		return
	}
	report(deviceErrors, float64(d.Health.Errors))
	report(launches, float64(d.Statistics.Launches))
	report(handles, float64(d.Health.Handles.Total()))
	memory, programs, inputs := d.Health.Memory, d.Health.Cache, d.Statistics.Resident
	for state, bytes := range map[string]int64{"used": memory.Used, "idle": memory.Idle, "limit": d.Statistics.MemoryLimit} {
		report(deviceMemory, float64(bytes), attribute.String("state", state))
	}

	for state, n := range map[string]int{"idle": d.Pool.Idle, "leased": d.Pool.Leased, "pending": d.Pool.Pending} {
		report(poolQueues, float64(n), attribute.String("state", state))
	}
	report(poolWaiters, float64(d.Pool.Waiters))
	report(poolHitRate, d.Pool.HitRate)
	report(poolWait, d.Pool.TotalWait.Seconds())
	report(poolTimeouts, float64(d.Pool.Timeouts))

	for cache, n := range map[string][2]int64{
		"programs": {programs.MemoryHits + programs.DiskHits, programs.Compiles},
		"buffers":  {memory.Reuses, memory.Allocations},
		"inputs":   {inputs.Hits, inputs.Uploads},
	} {
		report(cacheLookups, float64(n[0]), attribute.String("cache", cache), attribute.String("result", "hit"))
		report(cacheLookups, float64(n[1]), attribute.String("cache", cache), attribute.String("result", "miss"))
	}
	for _, o := range d.Statistics.Profile.Objectives {
		name := attribute.String("objective", o.String())
		report(objectives, float64(o.Met), name, attribute.String("result", "met"))
		report(objectives, float64(o.Missed), name, attribute.String("result", "missed"))
	}

	for r, value := range map[*reading]*float64{temperature: d.Sensors.TemperatureC, power: d.Sensors.PowerW, utilisation: d.Sensors.Utilisation} {
		if value != nil {
			report(r, *value)
		}
	}
	if d.Sensors.Throttled != nil {
		report(throttled, oneIf(*d.Sensors.Throttled))
	}
}

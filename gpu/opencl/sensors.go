package opencl

import (
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

// Sensors is a device's readings at one moment. A reading that the device does
// not offer is nil, never zero.
type Sensors struct {
	Source       string   `json:"source,omitempty"` // "nvml" or "hwmon"
	TemperatureC *float64 `json:"temperature_c,omitempty"`
	PowerW       *float64 `json:"power_w,omitempty"`
	PowerLimitW  *float64 `json:"power_limit_w,omitempty"`
	Utilisation  *float64 `json:"utilisation,omitempty"` // 0 to 1
	ClockMHz     *float64 `json:"clock_mhz,omitempty"`
	MemoryUsed   *int64   `json:"memory_used,omitempty"` // bytes, by all processes
	Throttled    *bool    `json:"throttled,omitempty"`
	// ThrottleReasons names why, where Throttled is true.
	ThrottleReasons []string `json:"throttle_reasons,omitempty"`
}

// Sensors reads the device's sensors. That can take milliseconds, which is why Health leaves them out.
func (a *Accelerator) Sensors() Sensors { return a.device.Sensors() }

// Sensors reads the sensors of a device of this machine, which need not be open.
func (d *Device) Sensors() Sensors {
	if s, ok := nvmlSensors(&d.Info); ok {
		return s
	}
	return thisHost.hwmonSensors(&d.Info)
}

// cpuMonitors are the hwmon drivers whose first temperature is a processor's.
var cpuMonitors = []string{"coretemp", "k10temp", "zenpower", "cpu_thermal"}

// hwmonSensors reads the kernel's hardware monitor for a PCI device or the
// processor. Of several processors it gives the hottest.
func (h host) hwmonSensors(device *Info) Sensors {
	var s Sensors
	switch {
	case device.PCI != "":
		pci := path.Join("sys/bus/pci/devices", device.PCI)
		if dir := h.find(path.Join(pci, "hwmon/hwmon*")); dir != "" {
			s = h.readMonitor(dir[1:])
			s.Utilisation = h.reading(pci, 100, "gpu_busy_percent")
			if used := h.reading(pci, 1, "mem_info_vram_used"); used != nil {
				s.MemoryUsed = new(int64(*used))
			}
		}
	case device.Type == TypeCPU:
		dirs, _ := fs.Glob(h.files, "sys/class/hwmon/hwmon*")
		for _, dir := range dirs {
			if !slices.Contains(cpuMonitors, h.text(dir, "name")) {
				continue
			}
			if one := h.readMonitor(dir); s.TemperatureC == nil || one.hotterThan(*s.TemperatureC) {
				s = one
			}
		}
	}
	return s
}

func (s Sensors) hotterThan(celsius float64) bool {
	return s.TemperatureC != nil && *s.TemperatureC > celsius
}

func (h host) readMonitor(dir string) Sensors {
	s := Sensors{
		Source:       "hwmon",
		TemperatureC: h.reading(dir, 1e3, "temp1_input", "temp2_input"),
		PowerW:       h.reading(dir, 1e6, "power1_average", "power1_input"),
		PowerLimitW:  h.reading(dir, 1e6, "power1_cap", "power1_max"),
		ClockMHz:     h.reading(dir, 1e6, "freq1_input"),
	}
	if alarm := h.reading(dir, 1, "temp1_crit_alarm"); alarm != nil {
		s.Throttled = new(*alarm != 0)
		if *s.Throttled {
			s.ThrottleReasons = []string{"temperature"}
		}
	}
	return s
}

// text is "" for a file that cannot be read, as a sleeping device's cannot.
func (h host) text(dir, name string) string {
	data, _ := fs.ReadFile(h.files, path.Join(dir, name))
	return strings.TrimSpace(string(data))
}

// reading returns the first of the files that holds an integer, divided by scale.
func (h host) reading(dir string, scale float64, names ...string) *float64 {
	for _, name := range names {
		if n, err := strconv.ParseInt(h.text(dir, name), 10, 64); err == nil {
			return new(float64(n) / scale)
		}
	}
	return nil
}

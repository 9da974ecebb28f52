package opencl

import (
	"encoding/json"
	"math"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func TestHwmon(t *testing.T) {
	const gpu, class = "sys/bus/pci/devices/0000:03:00.0/", "sys/class/hwmon/"
	h := fakeHost(
		gpu+"gpu_busy_percent=0", gpu+"mem_info_vram_used=4096", gpu+"hwmon/hwmon4/temp1_input=61500",
		gpu+"hwmon/hwmon4/power1_average=", gpu+"hwmon/hwmon4/power1_input=120000000", gpu+"hwmon/hwmon4/temp1_crit_alarm=1",
		class+"hwmon0/name=nvme", class+"hwmon0/temp1_input=90000",
		class+"hwmon1/name=coretemp", class+"hwmon1/temp1_input=55000",
		class+"hwmon2/name=coretemp", class+"hwmon2/temp1_input=48000",
	)
	for want, device := range map[string]Info{
		`{"source":"hwmon","temperature_c":61.5,"power_w":120,"utilisation":0,"memory_used":4096,"throttled":true,"throttle_reasons":["temperature"]}`: {PCI: "0000:03:00.0"},
		`{"source":"hwmon","temperature_c":55}`: {Type: TypeCPU},
		`{}`:                                    {PCI: "0000:04:00.0"},
	} {
		if got, _ := json.Marshal(h.hwmonSensors(&device)); string(got) != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func TestIdlingIsNotThrottling(t *testing.T) {
	if got := strings.Join(throttleReasons(0x1|0x2|0x4|0x20|0x40), ","); got != "power cap,temperature" {
		t.Error(got)
	}
}

func TestSensorsAgreeWithNvidiaSMI(t *testing.T) {
	devices, err := Devices()
	must.Succeed(t, err)
	_, hasNVML := loadNVML()
	for _, d := range devices {
		s, want := d.Sensors(), hasNVML && d.Adapter().Name == "nvidia"
		if (s.Source == "nvml") != want || s.Source == "" && (s.TemperatureC != nil || s.PowerW != nil) {
			t.Errorf("%s, with NVML %v, has %+v", d.ID, hasNVML, s)
		}
		if program := nvidiaSMI(); want && program != "" {
			compareWithSMI(t, program, d)
		}
	}
}

func nvidiaSMI() string {
	if program, err := exec.LookPath("nvidia-smi"); err == nil {
		return program
	}
	return thisHost.find("usr/local/nvidia/bin/nvidia-smi")
}

// compareWithSMI reads before and after nvidia-smi does, since other processes may load the GPU.
func compareWithSMI(t *testing.T, program string, d Device) {
	readings := func() []*float64 {
		s := d.Sensors()
		list := []*float64{s.TemperatureC, s.PowerW, s.PowerLimitW, nil, nil}
		if s.Utilisation != nil {
			list[3] = new(100 * *s.Utilisation)
		}
		if s.MemoryUsed != nil {
			list[4] = new(float64(*s.MemoryUsed >> 20))
		}
		return list
	}
	names, slack := []string{"temperature.gpu", "power.draw", "enforced.power.limit", "utilization.gpu", "memory.used"}, []float64{3, 25, 1, 25, 64}
	before := readings()
	out, err := exec.CommandContext(t.Context(), program, "--format=csv,noheader,nounits", "--query-gpu="+strings.Join(names, ",")+",pci.bus_id").Output()
	must.Succeed(t, err)
	after := readings()
	rows := strings.Split(strings.ToLower(strings.TrimSpace(string(out))), "\n")
	row := rows[0]
	for _, other := range rows {
		if strings.HasSuffix(other, d.PCI) {
			row = other
		}
	}
	for i, text := range strings.Split(row, ", ")[:len(names)] {
		theirs, err := strconv.ParseFloat(text, 64)
		switch {
		case (err != nil) != (before[i] == nil || after[i] == nil):
			t.Errorf("%s: nvidia-smi has %q, and we have %v", names[i], text, before[i])
		case err != nil:
		case theirs < math.Min(*before[i], *after[i])-slack[i] || theirs > math.Max(*before[i], *after[i])+slack[i]:
			t.Errorf("%s: nvidia-smi has %v, and we have %v and %v", names[i], theirs, *before[i], *after[i])
		default:
			t.Logf("%s %s: %v, nvidia-smi %v", d.ID, names[i], *after[i], theirs)
		}
	}
}

package streams

import (
	"math"
	"strings"
	"testing"
	"time"

	"github.com/clfleet/clfleet/gpu/opencl"
)

func TestPresets(t *testing.T) {
	for name, want := range map[string]Config{
		"default":         {4, 2, 16, 30 * time.Second, false, false, opencl.PriorityNormal, true, 0.8},
		"high-throughput": {8, 4, 32, 60 * time.Second, true, false, opencl.PriorityNormal, true, 0.9},
		"low-latency":     {2, 1, 8, 10 * time.Second, false, false, opencl.PriorityNormal, false, 0.7},
	} {
		if got, err := (Settings{Preset: name}).Config(); got != want || err != nil {
			t.Errorf("%s: got %+v, %v; want %+v", name, got, err, want)
		}
	}
	if _, err := (Settings{Preset: "fast"}).Config(); err == nil || !strings.Contains(err.Error(), "low-latency") {
		t.Errorf("got %v, want an error that lists the presets", err)
	}
}

func TestSettingsOverrideEveryField(t *testing.T) {
	got, err := Settings{
		Preset: "high-throughput", InitialQueues: new(2), MinQueues: new(1), MaxQueues: new(3),
		AcquireTimeout: new(time.Duration(0)), OutOfOrder: new(false), Profiling: new(true),
		DriverPriority: new("low"), Autoscale: new(false), TargetHitRate: new(0.5),
	}.Config()
	if want := (Config{2, 1, 3, 0, false, true, opencl.PriorityLow, false, 0.5}); got != want || err != nil {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
}

func TestPresetSizesYieldToGivenOnes(t *testing.T) {
	for want, s := range map[[3]int]Settings{
		{1, 1, 1}:    {MaxQueues: new(1)},
		{20, 20, 20}: {MinQueues: new(20)},
		{1, 1, 16}:   {InitialQueues: new(1)},
		{40, 2, 40}:  {InitialQueues: new(40)},
	} {
		c, err := s.Config()
		if got := [3]int{c.InitialQueues, c.MinQueues, c.MaxQueues}; got != want || err != nil {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
}

func TestValidateNamesTheField(t *testing.T) {
	for _, tc := range []struct {
		field string
		given Settings
	}{
		{"MaxQueues", Settings{MaxQueues: new(0)}},
		{"MaxQueues", Settings{MaxQueues: new(1 << 30)}},
		{"MinQueues", Settings{MinQueues: new(0)}},
		{"MinQueues", Settings{MinQueues: new(1 << 30)}},
		{"MinQueues", Settings{MinQueues: new(5), MaxQueues: new(4)}},
		{"InitialQueues", Settings{InitialQueues: new(0)}},
		{"InitialQueues", Settings{InitialQueues: new(5), MaxQueues: new(4)}},
		{"AcquireTimeout", Settings{AcquireTimeout: new(-time.Second)}},
		{"DriverPriority", Settings{DriverPriority: new("urgent")}},
		{"TargetHitRate", Settings{TargetHitRate: new(80.0)}},
		{"TargetHitRate", Settings{TargetHitRate: new(math.NaN())}},
	} {
		if _, err := tc.given.Config(); err == nil || !strings.Contains(err.Error(), tc.field+" is") {
			t.Errorf("got %v, want an error about %s", err, tc.field)
		}
	}
}

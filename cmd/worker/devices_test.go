package main

import (
	"bytes"
	"encoding/json"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
)

func listDevices(t *testing.T, flags ...string) (devices []listedDevice, err error) {
	var out bytes.Buffer
	cmd := devicesCommand(new(parse(flags...)), new(false))
	cmd.SetArgs([]string{"--json"})
	cmd.SetOut(&out)
	cmd.SetErr(io.Discard)
	if err := cmd.ExecuteContext(t.Context()); err != nil {
		return nil, err
	}
	err = json.Unmarshal(out.Bytes(), &devices)
	return devices, err
}

func TestDevicesAreListedAlsoWhenNoneIsTaken(t *testing.T) {
	for selector, want := range map[string]bool{"cpu": true, "none": false} {
		devices := must.Get(listDevices(t, "--device="+selector))
		if len(devices) == 0 || slices.ContainsFunc(devices, func(d listedDevice) bool { return d.Taken }) != want {
			t.Errorf("--device %s lists %+v", selector, devices)
		}
	}
	if _, err := listDevices(t, "--device=none", "--device=cpu"); err == nil || !strings.Contains(err.Error(), "cannot go with others") {
		t.Errorf("none beside another device gave %v", err)
	}
}

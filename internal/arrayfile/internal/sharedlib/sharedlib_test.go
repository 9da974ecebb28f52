package sharedlib

import (
	"runtime"
	"strings"
	"testing"
)

func TestMissingLibraryGetsItsCommand(t *testing.T) {
	err := Load("libnone", map[string]Source{runtime.GOOS: {Files: []string{"libclfleet-none.so.1"}, Install: "get libnone"}}, &struct{}{})
	if err == nil || !strings.HasSuffix(err.Error(), "needs libnone, which is not installed; install it with: get libnone") {
		t.Errorf("got the error %v", err)
	}
}

func TestTheFirstSymbolThatExistsIsBound(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("it names Linux's C library")
	}
	var c struct {
		Abs  func(int32) int32 `symbol:"clfleet_none abs toupper"`
		None func()            `symbol:"clfleet_new clfleet_old"`
	}
	err := Load("the C library", map[string]Source{"linux": {Files: []string{"libc.so.6"}}}, &c)
	if err == nil || err.Error() != "libc.so.6 is too old: it lacks clfleet_new" {
		t.Errorf("got the error %v", err)
	}
	if got := c.Abs(-3); got != 3 {
		t.Errorf("abs(-3) is %d", got)
	}
}

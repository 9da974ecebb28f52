package sharedlib

import (
	"runtime"
	"strings"
	"testing"
)

func TestMissingLibraryGetsItsCommand(t *testing.T) {
	_, err := Open("libnone", map[string]Source{runtime.GOOS: {Files: []string{"libclfleet-none.so.1"}, Install: "get libnone"}})
	if err == nil || !strings.HasSuffix(err.Error(), "needs libnone, which is not installed; install it with: get libnone") {
		t.Errorf("got the error %v", err)
	}
}

package sandbox

import (
	"fmt"
	"runtime"
	"slices"
	"testing"
)

func TestDriverGetsTheCoresOfTheProcess(t *testing.T) {
	own := fmt.Sprint("POCL_CPU_MAX_CU_COUNT=", runtime.GOMAXPROCS(0))
	if got := Environment(nil, "/cache", nil); !slices.Contains(got, own) {
		t.Errorf("%s is not in %v", own, got)
	}
	if got := Environment([]string{"POCL_MAX_PTHREAD_COUNT=1"}, "/cache", nil); slices.Contains(got, own) {
		t.Errorf("%v overrides the user's setting", got)
	}
}

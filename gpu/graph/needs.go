package graph

import (
	"fmt"
	"slices"
	"strings"

	"github.com/clfleet/clfleet/gpu/graph/internal/expr"
)

const maxNeeds = 64

var deviceTypes = []string{"cpu", "gpu", "accelerator"}

// CheckNeed returns an error unless need is a device type or could be an extension.
func CheckNeed(need string) error {
	extension := expr.IsName(need) && len(need) <= maxNameBytes && (strings.HasPrefix(need, "cl_") || strings.HasPrefix(need, "cles_"))
	if extension || slices.Contains(deviceTypes, need) {
		return nil
	}
	return fmt.Errorf("%.60q is neither a device type nor an extension such as cl_khr_fp64%s", need, Suggest(need, deviceTypes))
}

func (c *compiler) needs() {
	at := Pos{File: c.graph.origin()}
	if len(c.graph.Needs) > maxNeeds {
		c.failf(at, "there are more than %d needs", maxNeeds)
	}
	for _, need := range c.graph.Needs {
		if err := CheckNeed(need); err != nil {
			c.failf(at, "needs: %v", err)
			return
		}
	}
}

// Unmet returns the needs that a device of this type, with these extensions, lacks.
func (p *Plan) Unmet(deviceType string, extensions []string) (unmet []string) {
	rightType := slices.Contains(p.graph.Needs, deviceType)
	for _, need := range p.graph.Needs {
		met := slices.Contains(extensions, need)
		if slices.Contains(deviceTypes, need) {
			met = rightType
		}
		if !met {
			unmet = append(unmet, need)
		}
	}
	return unmet
}

package reduce

import "github.com/clfleet/clfleet/gpu/graph"

// StoredBytes returns about how much a stored Partial has of so many consecutive jobs of a group.
func StoredBytes(plan *graph.Plan, axes Axes, g *graph.Group, jobs int64) (bytes int64) {
	for i, r := range plan.Reduced() {
		a := &g.Arrays[r.Array]
		size := int64(a.Type.Size())
		var each int64
		for _, kind := range KindsOf(plan, i) {
			switch power := int64(kind.Power()); {
			case kind.IsExtreme() && (a.Type.IsFloat() || a.Type.IsSigned()): // their keys fill a word
				each += wordBytes + 1
			case kind.IsExtreme():
				each += size + 2
			case kind == NonFinites:
			case a.Type.IsFloat(): // unlike exponents spread a sum over more digits
				each += power * (size + 6)
			default:
				each += power*size + 1
			}
		}
		bytes += min(axes[r.Key()].RowsOf(jobs), MaxElements/max(a.Len(), 1)+1) * each * a.Len()
	}
	return bytes
}

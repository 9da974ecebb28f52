//go:build !linux

package disk

// Of has no bound here.
func Of(string) Space { return Space{Free: unknown} }

//go:build !linux

package disk

import "errors"

// Exchange is not supported here.
func Exchange(string, string) error { return errors.ErrUnsupported }

// Of has no bound here.
func Of(string) Space { return Space{Free: unknown} }

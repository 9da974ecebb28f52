//go:build !linux

package disk

import "os"

func mountTable() string        { return "" }
func mountNumber(string) string { return "" }

// Refresh does nothing here.
func Refresh(*os.File) {}

//go:build unix

package main

import "syscall"

// leaveProcessGroup keeps the terminal's Ctrl-C, which is meant for Python, from this process.
func leaveProcessGroup() {
	_ = syscall.Setpgid(0, 0) // fails only for the leader of a session, which has a group of its own
}

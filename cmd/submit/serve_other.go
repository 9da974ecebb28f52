//go:build !unix

package main

func leaveProcessGroup() {}

// Package serve is the far end of the Python client. It takes requests over a
// socket, and turns them into calls of the packages sweep, jobs and results.
//
// It is a child process and no C library, because the broker and the executor start by running
// the program again. Every check, conversion and message stays in Go. It exits when its socket closes.
package serve

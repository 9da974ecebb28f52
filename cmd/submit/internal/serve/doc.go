// Package serve is the far end of the Python client. It takes requests over a
// socket, and turns them into calls of the packages sweep, jobs and results.
package serve

// Package native holds what differs between operating systems in talking to a
// driver: guarding signal handlers, and short sleeps.
package native

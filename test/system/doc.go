// Package system tests submit, worker and nats-server as real processes, under
// faults and under long load. It has no code but its tests.
package system

// Package intake is a worker's end of the wire. It takes tickets for one device,
// deals with those that need no device, and stores what becomes of the rest.
package intake

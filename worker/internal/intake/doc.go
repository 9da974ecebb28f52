// Package intake is a worker's end of the wire. It takes tickets for one device,
// deals with those that need no device, and stores what becomes of the rest.
//
// A batch that is handed back gets a new ticket, so a second delivery means a lost worker.
// A split's children start in the main lane again. The device that finds no other class
// left for a ticket stores the failure, with every class's reason.
package intake

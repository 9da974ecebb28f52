package system

import (
	"net"
	"sync"
	"sync/atomic"

	"github.com/clfleet/clfleet/internal/must"
)

// A proxy is the cable between a server and its clients.
type proxy struct {
	net.Listener
	stalled atomic.Bool
	// left is the bytes that may pass before the proxy stalls by itself, if it is positive.
	left atomic.Int64

	mu     sync.Mutex
	conns  map[net.Conn]bool
	healed sync.Cond
}

func (m *machine) proxy(server string) *proxy {
	p := &proxy{Listener: must.Get(net.Listen("tcp", "127.0.0.1:0")), conns: map[net.Conn]bool{}}
	p.healed.L = &p.mu
	var pumps sync.WaitGroup
	pumps.Go(func() {
		for client, err := p.Accept(); err == nil; client, err = p.Accept() {
			upstream, err := net.Dial("tcp", server)
			if err != nil {
				_ = client.Close()
				continue
			}
			p.mu.Lock()
			p.conns[client] = true
			p.mu.Unlock()
			pumps.Go(func() { p.pump(client, upstream) })
			pumps.Go(func() { p.pump(upstream, client) })
		}
	})
	m.Cleanup(func() { _ = p.Close(); p.heal(); pumps.Wait() })
	return p
}

func (p *proxy) pump(to, from net.Conn) {
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for n, err := from.Read(buffer); err == nil; n, err = from.Read(buffer) {
		if left := p.left.Add(-int64(n)); left <= 0 && left > -int64(n) {
			p.stalled.Store(true)
		}
		p.mu.Lock()
		for p.stalled.Load() {
			p.healed.Wait()
		}
		p.mu.Unlock()
		if _, err := to.Write(buffer[:n]); err != nil {
			return
		}
	}
}

// cut drops every connection, with the bytes on their way.
func (p *proxy) cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for conn := range p.conns {
		_ = conn.Close()
	}
	clear(p.conns)
}

// stall lets no byte pass until heal cuts the connections. It returns nil if the proxy is stalled.
func (p *proxy) stall() (heal func()) {
	if p.stalled.Swap(true) {
		return nil
	}
	return p.heal
}

func (p *proxy) heal() {
	p.cut()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stalled.Store(false)
	p.healed.Broadcast()
}

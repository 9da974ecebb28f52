// Package brokertest runs real NATS servers inside a test, on loopback, with
// JetStream on and the limits of a stock nats-server.
package brokertest

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/must"
)

// An Option changes a server's options before its first start.
type Option func(*server.Options)

// Node is one server. It is stopped when the test ends.
type Node struct {
	// URL stays the same across restarts.
	URL string
	// Server is the running server, or the last one to run.
	Server *server.Server

	t    testing.TB
	opts *server.Options
}

// Server starts a lone server.
func Server(t testing.TB, options ...Option) *Node {
	t.Helper()
	n := &Node{t: t, opts: &server.Options{
		Host: "127.0.0.1", Port: server.RANDOM_PORT, JetStream: true, StoreDir: t.TempDir(), NoLog: true, NoSigs: true,
	}}
	for _, option := range options {
		option(n.opts)
	}
	n.Start()
	t.Cleanup(n.Stop)
	n.opts.Port = n.Server.Addr().(*net.TCPAddr).Port
	n.URL = "nats://" + n.Server.Addr().String()
	return n
}

// Start starts a stopped server again, on the same port and store.
func (n *Node) Start() {
	n.t.Helper()
	s, err := server.NewServer(n.opts.Clone())
	must.Succeed(n.t, err)
	n.Server = s
	s.Start()
	if !s.ReadyForConnections(must.Patience) {
		n.t.Fatal("nats-server did not start")
	}
}

// Stop stops the server. Stopping it twice is harmless.
func (n *Node) Stop() {
	n.Server.Shutdown()
	n.Server.WaitForShutdown()
}

// Restart stops the server and starts it again.
func (n *Node) Restart() {
	n.t.Helper()
	n.Stop()
	n.Start()
}

// Config returns the settings of a client of this server, with a home of its own.
func (n *Node) Config() broker.Config { return Nodes{n}.Config() }

// Connect returns a connection that is closed when the test ends.
func (n *Node) Connect() *broker.Conn {
	n.t.Helper()
	return Nodes{n}.Connect()
}

// Nodes are the servers of a cluster.
type Nodes []*Node

// Cluster starts three clustered servers and waits until they have a leader.
func Cluster(t testing.TB, options ...Option) Nodes {
	t.Helper()
	// Each server is given every route, so their ports are picked first and held
	// until they are needed.
	var ports []net.Listener
	var routes []string
	for range 3 {
		l, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		must.Succeed(t, err)
		ports, routes = append(ports, l), append(routes, "nats://"+l.Addr().String())
	}
	var nodes Nodes
	for i, port := range ports {
		nodes = append(nodes, Server(t, append([]Option{func(o *server.Options) {
			o.ServerName = fmt.Sprint("node", i)
			o.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: port.Addr().(*net.TCPAddr).Port}
			o.Routes = server.RoutesFromStr(strings.Join(routes, ","))
			_ = port.Close()
		}}, options...)...))
	}
	nodes.await("the cluster", func(s *server.Server) bool {
		return s.JetStreamIsLeader() && len(s.JetStreamClusterPeers()) == len(nodes)
	})
	return nodes
}

// Leader waits for a stream to have a leader, and returns it.
func (ns Nodes) Leader(stream string) *Node {
	ns[0].t.Helper()
	return ns.await(stream, func(s *server.Server) bool {
		return s.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream)
	})
}

func (ns Nodes) await(what string, leads func(*server.Server) bool) *Node {
	ns[0].t.Helper()
	leader := -1
	must.Eventually(ns[0].t, what+" has a leader", func() bool {
		leader = slices.IndexFunc(ns, func(n *Node) bool { return n.Server.Running() && leads(n.Server) })
		return leader >= 0
	})
	return ns[leader]
}

// URL lists every server, as NATS_URL would.
func (ns Nodes) URL() string {
	var urls []string
	for _, n := range ns {
		urls = append(urls, n.URL)
	}
	return strings.Join(urls, ",")
}

// Config returns the settings of a client of these servers, with a home of its own.
func (ns Nodes) Config() broker.Config {
	return broker.Config{Server: ns.URL(), Home: ns[0].t.TempDir()}
}

// Connect returns a connection that is closed when the test ends.
func (ns Nodes) Connect() *broker.Conn {
	ns[0].t.Helper()
	return Connect(ns[0].t, ns.Config())
}

// Connect connects as cfg says, until the test ends.
func Connect(t testing.TB, cfg broker.Config) *broker.Conn {
	t.Helper()
	conn, err := broker.Connect(t.Context(), cfg)
	must.Succeed(t, err)
	t.Cleanup(conn.Close)
	return conn
}

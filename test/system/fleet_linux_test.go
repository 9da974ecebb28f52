package system

import (
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/jobs"
)

// natsServer is the name under which the test binary is one.
const natsServer = "nats-server"

// freeAddress returns a loopback address that a process can listen on again after a
// restart: its port is below those that the kernel hands to outgoing connections.
func freeAddress() string {
	for {
		port := 10_000 + (int64(os.Getpid())*100+portsTaken.Add(1))%20_000
		if l, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port)); err == nil {
			_ = l.Close()
			return l.Addr().String()
		}
	}
}

var portsTaken atomic.Int64

// A node is a nats-server process that syncs every write.
type node struct {
	*process
	name, address, monitor string
}

// node starts a server with more lines of configuration.
func (m *machine) node(name, more string) *node {
	n := &node{name: name, address: freeAddress(), monitor: freeAddress(), process: &process{machine: m}}
	config := fmt.Sprintf("server_name: %s\nlisten: %s\nhttp: %s\njetstream { store_dir: %[1]s, sync_interval: always }\n%[4]s\n", name, n.address, n.monitor, more)
	must.Succeed(m, os.WriteFile(m.path(name+".conf"), []byte(config), 0o600))
	n.restart()
	n.says("Server is ready")
	return n
}

func (n *node) restart() { n.process = n.machine.start(natsServer, n.name+".conf") }

// cluster starts three nodes. They do not advertise each other, so that clients stay with the addresses they were given.
func (m *machine) cluster() (nodes []*node) {
	routes := []string{freeAddress(), freeAddress(), freeAddress()}
	for i, route := range routes {
		nodes = append(nodes, m.node(fmt.Sprint("node", i),
			fmt.Sprintf(`cluster { name: test, listen: %s, no_advertise: true, routes: ["nats://%s"] }`, route, strings.Join(routes, `", "nats://`))))
	}
	return nodes
}

// connect returns a client of a server, or of the embedded broker where url is empty.
func (m *machine) connect(url string) *jobs.Client {
	m.Helper()
	c, err := jobs.Connect(m.Context(), jobs.Config{Server: url, Home: m.path("home"), Spool: m.spool})
	must.Succeed(m, err)
	m.Cleanup(func() { must.Succeed(m, c.Close()) })
	return c
}

// A standing worker serves metrics.
type standing struct {
	*process
	http string
}

// worker returns when a new worker serves.
func (m *machine) worker(args ...string) standing {
	m.Helper()
	p := m.start("worker", append(args, "--http", "127.0.0.1:0")...)
	return standing{p, p.says(`metrics and health" .*address=(\S+)`)}
}

func get(address, path string) (code int, body string) {
	response, err := http.Get("http://" + address + path)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	return response.StatusCode, string(must.Get(io.ReadAll(response.Body)))
}

// scrape is the text of /metrics.
type scrape string

func (w standing) scrape() scrape {
	_, text := get(w.http, "/metrics")
	return scrape(text)
}

// sum adds up the series that start with a pattern.
func (s scrape) sum(pattern string) (total float64) {
	for _, match := range regexp.MustCompile(`(?m)^`+pattern+`.* (\S+)$`).FindAllStringSubmatch(string(s), -1) {
		total += must.Get(strconv.ParseFloat(match[1], 64))
	}
	return total
}

// awaitKernel returns when a batch is on the worker's device.
func (w standing) awaitKernel() {
	w.machine.Helper()
	must.Eventually(w.machine, "a batch runs", func() bool { return w.scrape().sum(`clfleet_pool_queues\{.*state="leased"`) > 0 })
}

// withServer returns a machine whose programs use a server, and so never work on their own runs.
func withServer(t testing.TB) *machine {
	m := newMachine(t)
	return m.with("NATS_URL=" + m.node("broker", "").address)
}

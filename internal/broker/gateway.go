package broker

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
)

// Listen opens the embedded broker to other machines at addr, over TLS and
// behind a token, until c is closed. It returns the path of a private join file
// for them to name in CLFLEET_JOIN. Copies of that file stay valid for every
// later Listen at the same address; deleting the original first revokes them.
func (c *Conn) Listen(ctx context.Context, addr string) (joinFile string, err error) {
	if !c.Embedded {
		return "", errors.New("only the embedded broker can be opened to other machines: " +
			"drop --listen, or unset NATS_URL, --server and CLFLEET_JOIN")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr)
	if err != nil {
		return "", fmt.Errorf("%w (an address looks like :4222 or 10.0.0.5:4222)", err)
	}
	joinFile = filepath.Join(c.Home, "join.json")
	token, cert, err := c.invite(ctx, joinFile, advertised(addr, listener.Addr().(*net.TCPAddr)))
	if err != nil {
		_ = listener.Close()
		return "", err
	}
	listener = tls.NewListener(listener, &tls.Config{Certificates: []tls.Certificate{cert}, MinVersion: tls.VersionTLS13})
	c.duties.Go(func() {
		<-c.closed.Done()
		_ = listener.Close()
	})
	c.duties.Go(func() {
		for {
			if guest, err := listener.Accept(); err == nil {
				c.duties.Go(func() { c.relay(guest, token) })
			} else if Sleep(c.closed, 100*time.Millisecond) != nil { // It may be out of descriptors.
				return
			}
		}
	})
	return joinFile, nil
}

// relay connects a guest that knows the token to the broker.
func (c *Conn) relay(guest net.Conn, token string) {
	ctx, hangUp := context.WithCancel(c.closed)
	defer hangUp()
	context.AfterFunc(ctx, func() { _ = guest.Close() })

	offered, err := readToken(guest)
	if err != nil || subtle.ConstantTimeCompare([]byte(offered), []byte(token)) != 1 {
		c.cfg.Logger.Warn("refused a connection without the join file", "from", guest.RemoteAddr())
		return
	}
	broker, brokerToken, err := c.local.dial(ctx)
	if err != nil {
		return
	}
	context.AfterFunc(ctx, func() { _ = broker.Close() })
	if _, err := fmt.Fprintln(guest, brokerToken); err != nil {
		return
	}
	c.duties.Go(func() {
		defer hangUp()
		_, _ = io.Copy(broker, guest)
	})
	_, _ = io.Copy(guest, broker)
}

// invite writes the join file. It keeps the token and certificate of the last
// one, and makes new ones only where that file or its key is gone.
func (c *Conn) invite(ctx context.Context, joinFile string, addresses []string) (token string, cert tls.Certificate, err error) {
	keyFile := filepath.Join(c.Home, "broker", "join.key")
	lock := flock.New(keyFile + ".lock")
	if _, err := lock.TryLockContext(ctx, 10*time.Millisecond); err != nil {
		return "", cert, err
	}
	defer lock.Close()

	in, cert, err := lastInvitation(joinFile, keyFile)
	if errors.Is(err, fs.ErrNotExist) {
		in, cert, err = newInvitation(keyFile)
	}
	if err != nil {
		return "", cert, fmt.Errorf("%w (delete %s to have a new one made)", err, joinFile)
	}
	in.Addresses = addresses
	text, err := json.MarshalIndent(in, "", "  ")
	if err != nil {
		return "", cert, err
	}
	return in.Token, cert, writePrivate(joinFile, append(text, '\n'))
}

func lastInvitation(joinFile, keyFile string) (in invitation, cert tls.Certificate, err error) {
	in, err = readInvitation(joinFile)
	if err != nil {
		return in, cert, err
	}
	key, err := os.ReadFile(keyFile)
	if err != nil {
		return in, cert, err
	}
	cert, err = tls.X509KeyPair([]byte(in.Certificate), key)
	return in, cert, err
}

func newInvitation(keyFile string) (in invitation, cert tls.Certificate, err error) {
	certPEM, key, err := newIdentity()
	if err != nil {
		return in, cert, err
	}
	if err := writePrivate(keyFile, key); err != nil {
		return in, cert, err
	}
	cert, err = tls.X509KeyPair(certPEM, key)
	return invitation{Version: joinVersion, Certificate: string(certPEM), Token: rand.Text()}, cert, err
}

// advertised returns the addresses at which others may reach a listener. For
// one on every interface, those are this machine's name and then its addresses.
func advertised(asked string, bound *net.TCPAddr) []string {
	port := fmt.Sprint(bound.Port)
	if !bound.IP.IsUnspecified() {
		host, _, _ := net.SplitHostPort(asked)
		return []string{net.JoinHostPort(host, port)}
	}
	var addresses []string
	if name, err := os.Hostname(); err == nil {
		addresses = append(addresses, net.JoinHostPort(name, port))
	}
	own, _ := net.InterfaceAddrs()
	for _, addr := range own {
		if ip, ok := addr.(*net.IPNet); ok && ip.IP.IsGlobalUnicast() {
			addresses = append(addresses, net.JoinHostPort(ip.IP.String(), port))
		}
	}
	return append(addresses, net.JoinHostPort("127.0.0.1", port)) // for an SSH tunnel
}

// writePrivate replaces a file, whole or not at all, with one for this user alone.
func writePrivate(path string, data []byte) error {
	file, err := os.CreateTemp(filepath.Dir(path), ".new-")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

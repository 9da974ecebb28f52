package broker

import (
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// A joining client and the gateway speak TLS. The client sends the join token as
// one line, the gateway answers with the broker's own token as one line, and the
// rest is the NATS protocol.
const (
	joinVersion = 1
	// joinName is the certificate's name. Trust comes from the pin, so it stays
	// valid under any address, through NAT and tunnels too.
	joinName     = "clfleet"
	maxJoinFile  = 64 << 10
	maxTokenLine = 256
)

// invitation is the content of a join file.
type invitation struct {
	Version     int      `json:"version"`
	Addresses   []string `json:"addresses"`
	Certificate string   `json:"certificate"`
	Token       string   `json:"token"`
}

// readInvitation never quotes the file in an error, since it holds a secret.
func readInvitation(path string) (invitation, error) {
	var in invitation
	file, err := os.Open(path)
	if err != nil {
		return in, fmt.Errorf("cannot open the join file that CLFLEET_JOIN names: %w", errors.Unwrap(err))
	}
	defer file.Close()
	text := transform.NewReader(io.LimitReader(file, maxJoinFile), unicode.BOMOverride(transform.Nop))
	err = json.NewDecoder(text).Decode(&in)
	if in.Version > joinVersion {
		return in, fmt.Errorf("join file %s has format %d, and this clfleet reads %d: upgrade it", path, in.Version, joinVersion)
	}
	if err != nil || len(in.Addresses) == 0 || in.Token == "" || in.pin() == nil {
		return in, fmt.Errorf("%s is not a join file: copy, unchanged, the one that worker --listen wrote", path)
	}
	return in, nil
}

// pin returns a pool that trusts only the gateway, or nil for a bad certificate.
func (in invitation) pin() *x509.CertPool {
	if pool := x509.NewCertPool(); pool.AppendCertsFromPEM([]byte(in.Certificate)) {
		return pool
	}
	return nil
}

func (c *Conn) connectJoined(ctx context.Context) error {
	in, err := readInvitation(c.cfg.Join)
	if err != nil {
		return err
	}
	if err := c.openThrough(ctx, in.dial); err != nil {
		return fmt.Errorf("joining by %s: %w: check that worker --listen runs there and that this is its join file", c.cfg.Join, err)
	}
	return nil
}

// dial tries each address in turn. One that leads to another machine fails the
// pin before the token is sent.
func (in invitation) dial(ctx context.Context) (net.Conn, string, error) {
	dialer := tls.Dialer{
		NetDialer: &net.Dialer{Timeout: dialTimeout},
		Config:    &tls.Config{RootCAs: in.pin(), ServerName: joinName, MinVersion: tls.VersionTLS13},
	}
	var failures []error
	for _, addr := range in.Addresses {
		conn, err := dialer.DialContext(ctx, "tcp", addr)
		if err != nil {
			failures = append(failures, fmt.Errorf("%s: %w", addr, err))
			continue
		}
		token, err := in.knock(conn)
		if err != nil {
			_ = conn.Close()
			return nil, "", fmt.Errorf("%s did not accept the token: %w", addr, err)
		}
		return conn, token, nil
	}
	return nil, "", errors.Join(failures...)
}

// knock trades the join token for the broker's.
func (in invitation) knock(conn net.Conn) (string, error) {
	if _, err := fmt.Fprintln(conn, in.Token); err != nil {
		return "", err
	}
	return readToken(conn)
}

// readToken reads one line, byte by byte so that what follows stays in conn.
func readToken(conn net.Conn) (string, error) {
	if err := conn.SetReadDeadline(time.Now().Add(dialTimeout)); err != nil {
		return "", err
	}
	line := make([]byte, maxTokenLine)
	for i := range line {
		if _, err := io.ReadFull(conn, line[i:i+1]); err != nil {
			return "", err
		}
		if line[i] == '\n' {
			return string(line[:i]), conn.SetReadDeadline(time.Time{})
		}
	}
	return "", errors.New("the token is too long")
}

// newIdentity makes a self-signed certificate that never expires, and its key.
func newIdentity() (certPEM, keyPEM []byte, err error) {
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, nil, err
	}
	template := &x509.Certificate{
		DNSNames:  []string{joinName},
		NotBefore: time.Unix(0, 0), // A joining machine's clock may be behind.
		NotAfter:  time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC),
	}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, nil, err
	}
	key, err := x509.MarshalPKCS8PrivateKey(private)
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}), err
}

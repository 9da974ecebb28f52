package broker_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/nats-io/nkeys"

	"github.com/clfleet/clfleet/internal/broker"
	"github.com/clfleet/clfleet/internal/broker/brokertest"
	"github.com/clfleet/clfleet/internal/must"
)

const secret = "s3cr3t"

// TestMain keeps the tests away from any fleet that the developer's shell names.
func TestMain(m *testing.M) {
	for _, v := range os.Environ() {
		if name, _, _ := strings.Cut(v, "="); strings.HasPrefix(name, "NATS_") || strings.HasPrefix(name, "CLFLEET_") {
			_ = os.Unsetenv(name)
		}
	}
	m.Run()
}

// ensure returns the stream that takes the subjects data.*.
func ensure(t testing.TB, conn *broker.Conn) jetstream.Stream {
	t.Helper()
	stream, err := conn.EnsureStream(t.Context(), jetstream.StreamConfig{Name: "DATA", Subjects: []string{"data.*"}}, 1)
	must.Succeed(t, err)
	return stream
}

func publish(conn *broker.Conn, subject string, data []byte) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_, err := conn.JS.Publish(ctx, subject, data)
	return err
}

// refused checks that Connect fails with a given hint, and without the secret.
func refused(t *testing.T, cfg broker.Config, hint string) {
	t.Helper()
	conn, err := broker.Connect(t.Context(), cfg)
	if err == nil {
		conn.Close()
		t.Fatal("connected")
	}
	if text := err.Error(); !errors.Is(err, broker.ErrUnavailable) || !strings.Contains(text, hint) || strings.Contains(text, secret) {
		t.Fatalf("got %q, want ErrUnavailable with %q and no secret", err, hint)
	}
}

func tempFile(t *testing.T, data []byte) string {
	path := filepath.Join(t.TempDir(), "file")
	must.Succeed(t, os.WriteFile(path, data, 0o600))
	return path
}

func TestCredentials(t *testing.T) {
	user := must.Get(nkeys.CreateUser())
	password := func(o *server.Options) { o.Username, o.Password = "ada", secret }
	token := func(o *server.Options) { o.Authorization = secret }
	operator, creds := operatorMode(t)
	for name, c := range map[string]struct {
		server brokertest.Option
		env    map[string]string
	}{
		"password":      {password, map[string]string{"NATS_USER": "ada", "NATS_PASSWORD": secret}},
		"token":         {token, map[string]string{"NATS_TOKEN": secret}},
		"token as user": {token, map[string]string{"NATS_USER": secret}},
		"creds":         {operator, map[string]string{"NATS_CREDS": creds}},
		"nkey": {
			func(o *server.Options) { o.Nkeys = []*server.NkeyUser{{Nkey: must.Get(user.PublicKey())}} },
			map[string]string{"NATS_NKEY": tempFile(t, must.Get(user.Seed()))},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("NATS_URL", brokertest.Server(t, c.server).URL)
			cfg := broker.Config{Home: t.TempDir()}
			refused(t, cfg, "NATS_CREDS")
			for name, value := range c.env {
				t.Setenv(name, value)
			}
			conn := brokertest.Connect(t, cfg)
			ensure(t, conn)
			if conn.Embedded {
				t.Error("NATS_URL was ignored")
			}
		})
	}
}

// operatorMode returns a server that trusts signed users, and one's credentials file.
func operatorMode(t *testing.T) (brokertest.Option, string) {
	operator, system := must.Get(nkeys.CreateOperator()), must.Get(must.Get(nkeys.CreateAccount()).PublicKey())
	account, user := must.Get(nkeys.CreateAccount()), must.Get(nkeys.CreateUser())
	claims := jwt.NewAccountClaims(must.Get(account.PublicKey()))
	claims.Limits.DiskStorage = 1 << 30
	resolver := &server.MemAccResolver{}
	must.Succeed(t, resolver.Store(claims.Subject, must.Get(claims.Encode(operator))))
	must.Succeed(t, resolver.Store(system, must.Get(jwt.NewAccountClaims(system).Encode(operator))))
	userJWT := must.Get(jwt.NewUserClaims(must.Get(user.PublicKey())).Encode(account))
	return func(o *server.Options) {
		o.TrustedKeys, o.AccountResolver, o.SystemAccount = []string{must.Get(operator.PublicKey())}, resolver, system
	}, tempFile(t, must.Get(jwt.FormatUserConfig(userJWT, must.Get(user.Seed()))))
}

func TestMutualTLS(t *testing.T) {
	certPEM, keyPEM := loopbackCertificate()
	cert, key := tempFile(t, certPEM), tempFile(t, keyPEM)
	for _, first := range []bool{false, true} {
		t.Run(fmt.Sprint("first=", first), func(t *testing.T) {
			cfg := brokertest.Server(t, func(o *server.Options) {
				o.TLSConfig = must.Get(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: cert, KeyFile: key, CaFile: cert, Verify: true}))
				o.TLSHandshakeFirst, o.TLSTimeout = first, 30
			}).Config()
			cfg.TLSFirst = first
			refused(t, cfg, "certificate")
			t.Setenv("NATS_CA", cert)
			refused(t, cfg, "NATS at")
			t.Setenv("NATS_CERT", cert)
			refused(t, cfg, "NATS_KEY")
			t.Setenv("NATS_KEY", key)
			ensure(t, brokertest.Connect(t, cfg))
		})
	}
}

func loopbackCertificate() (certPEM, keyPEM []byte) {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{IPAddresses: []net.IP{{127, 0, 0, 1}}, NotAfter: time.Now().Add(time.Hour)}
	return pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: must.Get(x509.CreateCertificate(rand.Reader, template, template, public, private))}),
		pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: must.Get(x509.MarshalPKCS8PrivateKey(private))})
}

func TestErrorsHoldNoSecret(t *testing.T) {
	node := brokertest.Server(t, func(o *server.Options) { o.Authorization = "another" })
	host := strings.TrimPrefix(node.URL, "nats://")
	refused(t, broker.Config{Server: "nats://ada:" + secret + "@" + host}, host)
	refused(t, broker.Config{Server: secret + "@" + host}, host)
	for _, name := range []string{"NATS_CREDS", "NATS_NKEY", "NATS_KEY"} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(name, secret)
			refused(t, node.Config(), name+" must name a file")
		})
	}
	node.Stop()
	refused(t, broker.Config{Server: "nats://ada:" + secret + "@" + host}, "start the server")
}

// syncBuffer is a log that a test may read while it is written.
type syncBuffer struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (b *syncBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

func TestReconnectsAndLogsNoSecret(t *testing.T) {
	node := brokertest.Server(t, func(o *server.Options) { o.Authorization = secret })
	var log syncBuffer
	conn := brokertest.Connect(t, broker.Config{
		Server: strings.Replace(node.URL, "//", "//"+secret+"@", 1), Logger: slog.New(slog.NewTextHandler(&log, nil)),
	})
	stream := ensure(t, conn)
	must.Succeed(t, publish(conn, "data.a", []byte("kept")))
	node.Restart()
	must.Retry(t, func() error {
		if !strings.Contains(log.String(), "reconnected") {
			return errors.New("no reconnection in the log")
		}
		return nil
	})
	if got := must.Get(stream.GetMsg(t.Context(), 1)).Data; string(got) != "kept" || strings.Contains(log.String(), secret) {
		t.Errorf("read %q, and logged:\n%s", got, &log)
	}
}

func TestJetStreamOff(t *testing.T) {
	refused(t, brokertest.Server(t, func(o *server.Options) { o.JetStream = false }).Config(), "-js")
}

func TestConnectFollowsItsContext(t *testing.T) {
	silent := must.Get(new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0"))
	defer silent.Close()
	t.Setenv("NATS_TIMEOUT", "1h")
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := broker.Connect(ctx, broker.Config{Server: silent.Addr().String()}); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
}

package broker

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
)

// MinServerVersion is the oldest nats-server that clfleet works with.
const MinServerVersion = "2.10"

// MinPayload is the least max_payload that leaves a message room for data beside its headers.
const MinPayload = 4000

var errBadURL = errors.New("the server URL (not shown, as it may hold a secret) is malformed: " +
	"write nats://host:port, and put credentials in NATS_USER and NATS_PASSWORD, or NATS_TOKEN")

func (c *Conn) connectOutside(ctx context.Context) error {
	hosts, err := hostsOf(c.cfg.Server)
	if err != nil {
		return err
	}
	options, err := optionsFromEnv()
	if err != nil {
		return err
	}
	if c.cfg.TLSFirst {
		options = append(options, nats.TLSHandshakeFirst())
	}
	err = c.open(ctx, c.cfg.Server, options...)
	if err == nil {
		err = c.checkServer(ctx)
	}
	switch {
	case err == nil:
		return nil
	case errors.Is(err, nats.ErrNoServers):
		err = fmt.Errorf("%w: start the server, or unset NATS_URL and --server to use the embedded broker", err)
	case errors.Is(err, nats.ErrAuthorization):
		err = fmt.Errorf("%w: check NATS_USER and NATS_PASSWORD, NATS_TOKEN, NATS_CREDS or NATS_NKEY", err)
	}
	return fmt.Errorf("NATS at %s: %w", hosts, err)
}

// checkServer refuses a server that could never serve. A cluster that is only
// electing a leader passes: EnsureStream waits for that.
func (c *Conn) checkServer(ctx context.Context) error {
	if version := c.NATS.ConnectedServerVersion(); !atLeast(version, MinServerVersion) {
		return fmt.Errorf("nats-server %q is too old: upgrade to %s or later", version, MinServerVersion)
	}
	if payload := c.NATS.MaxPayload(); payload < MinPayload {
		return fmt.Errorf("its max_payload is %d bytes: raise it to %d at least, and to 1MB for speed", payload, MinPayload)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_, err := c.JS.AccountInfo(ctx)
	if errors.Is(err, jetstream.ErrJetStreamNotEnabled) || errors.Is(err, jetstream.ErrJetStreamNotEnabledForAccount) {
		return errors.New("JetStream is off: start nats-server with -js, or enable it for this account")
	}
	return nil
}

// atLeast compares the major and minor numbers of two versions.
func atLeast(version, oldest string) bool {
	rank := func(version string) int {
		var major, minor int
		if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
			return 0
		}
		return major<<16 + minor
	}
	return rank(version) >= rank(oldest)
}

// hostsOf returns a list of URLs without their credentials. It refuses a list
// in which an unescaped character would make part of a secret pass for a host
// or port, since errors and DNS queries would then carry it.
func hostsOf(list string) (string, error) {
	var hosts []string
	for part := range strings.SplitSeq(list, ",") {
		part = strings.TrimSpace(part)
		if part == "" {
			continue
		}
		hasSecret := strings.Contains(part, "@")
		if !strings.Contains(part, "://") {
			if hasSecret && len(hosts) > 0 {
				return "", errBadURL // The comma may be part of the secret.
			}
			part = "nats://" + part
		}
		u, err := url.Parse(part)
		if err != nil || u.Hostname() == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") {
			return "", errBadURL
		}
		hosts = append(hosts, u.Host)
	}
	if len(hosts) == 0 {
		return "", errBadURL
	}
	return strings.Join(hosts, ", "), nil
}

// optionsFromEnv reads the variables of the nats command.
func optionsFromEnv() ([]nats.Option, error) {
	// The commonest slip is a secret in place of its file's name, which an error
	// from opening the file would print.
	for _, name := range []string{"NATS_CREDS", "NATS_NKEY", "NATS_CERT", "NATS_KEY", "NATS_CA"} {
		if path := os.Getenv(name); path != "" {
			if _, err := os.Stat(path); err != nil {
				return nil, fmt.Errorf("%s must name a file: %w", name, errors.Unwrap(err))
			}
		}
	}

	var options []nats.Option
	switch user, password, token := os.Getenv("NATS_USER"), os.Getenv("NATS_PASSWORD"), os.Getenv("NATS_TOKEN"); {
	case user != "" && password != "":
		options = append(options, nats.UserInfo(user, password))
	case token != "":
		options = append(options, nats.Token(token))
	case user != "": // The nats command takes a user without a password for a token.
		options = append(options, nats.Token(user))
	}
	if path := os.Getenv("NATS_CREDS"); path != "" {
		options = append(options, nats.UserCredentials(path))
	}
	if path := os.Getenv("NATS_NKEY"); path != "" {
		option, err := nats.NkeyOptionFromSeed(path)
		if err != nil {
			return nil, fmt.Errorf("NATS_NKEY: %w", err)
		}
		options = append(options, option)
	}
	switch cert, key := os.Getenv("NATS_CERT"), os.Getenv("NATS_KEY"); {
	case cert != "" && key != "":
		options = append(options, nats.ClientCert(cert, key))
	case cert != "" || key != "":
		return nil, errors.New("NATS_CERT and NATS_KEY go together: set both")
	}
	if path := os.Getenv("NATS_CA"); path != "" {
		options = append(options, nats.RootCAs(path))
	}
	if text := os.Getenv("NATS_TIMEOUT"); text != "" {
		timeout, err := time.ParseDuration(text)
		if err != nil {
			return nil, fmt.Errorf("NATS_TIMEOUT: %w", err)
		}
		options = append(options, nats.Timeout(timeout))
	}
	return options, nil
}

package broker

import (
	"bytes"
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/dustin/go-humanize"
)

// Config says which broker to use. Package jobs has the same fields for users,
// and describes them. Credentials are no part of it, so that they never become
// flags: see [Connect].
type Config struct {
	Server     string
	Home       string
	Join       string
	TLSFirst   bool
	Replicas   int
	StoreLimit Size
	Spool      string

	// Logger hears of lost and regained connections. Nil is silent.
	Logger *slog.Logger
}

// withDefaults fills what is unset from the environment.
func (c Config) withDefaults() (Config, error) {
	if c.Server == "" && c.Join == "" {
		c.Server, c.Join = os.Getenv("NATS_URL"), os.Getenv("CLFLEET_JOIN")
	}
	if c.Logger == nil {
		c.Logger = slog.New(slog.DiscardHandler)
	}
	if c.Replicas < 0 || c.Replicas > 5 {
		return c, fmt.Errorf("replicas is %d: JetStream keeps 1 to 5 copies of a stream", c.Replicas)
	}
	if c.Spool != "" {
		var err error
		c.Spool, err = filepath.Abs(c.Spool)
		if err != nil {
			return c, err
		}
	}
	c.Home = cmp.Or(c.Home, os.Getenv("CLFLEET_HOME"), stateFolder())
	if c.Home == "" {
		return c, nil // Only the embedded broker needs one.
	}
	var err error
	c.Home, err = filepath.Abs(c.Home)
	return c, err
}

// stateFolder follows the XDG base directory rules. It is empty for a user
// without a home.
func stateFolder() string {
	if dir := os.Getenv("XDG_STATE_HOME"); filepath.IsAbs(dir) {
		return filepath.Join(dir, "clfleet")
	}
	home, err := os.UserHomeDir()
	if err != nil {
		return ""
	}
	return filepath.Join(home, ".local", "state", "clfleet")
}

// Size is a number of bytes that people write as 500MB or 50GiB.
type Size int64

// UnmarshalText implements [encoding.TextUnmarshaler].
func (s *Size) UnmarshalText(text []byte) error {
	n, err := humanize.ParseBytes(string(text))
	// humanize drops commas, which would make 1,5GB ten times too much.
	if err != nil || n > Unbounded || bytes.ContainsRune(text, ',') {
		return fmt.Errorf("%q is not a size of at most %s: write it like 500MB or 1.5GiB", text, Size(Unbounded))
	}
	*s = Size(n)
	return nil
}

// MarshalText implements [encoding.TextMarshaler], without rounding.
func (s Size) MarshalText() ([]byte, error) { return fmt.Appendf(nil, "%d", int64(s)), nil }

func (s Size) String() string { return humanize.IBytes(uint64(s)) }

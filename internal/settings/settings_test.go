package settings_test

import (
	"io"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/clfleet/clfleet/internal/must"
	"github.com/clfleet/clfleet/internal/settings"
)

type connection struct {
	Server string `desc:"the broker's URL"`
}

type pool struct {
	MaxQueues *int           `desc:"most queues"`
	Autoscale *bool          `desc:"resize the pool"`
	Timeout   *time.Duration `desc:"longest wait"`
	Level     *slog.Level    `desc:"its log level"`
}

type config struct {
	connection
	pool
	Queue    []string     `desc:"a queue to serve"`
	HTTPAddr string       `desc:"where to listen"`
	Rate     float64      `desc:"a share"`
	Retries  int8         `desc:"attempts"`
	Logger   *slog.Logger `ignored:"true"`
}

func defaults() config { return config{Queue: []string{"default"}, Rate: 0.8} }

func bind(t *testing.T, env map[string]string, args ...string) (config, *pflag.FlagSet, error) {
	t.Helper()
	for key, value := range env {
		t.Setenv(key, value)
	}
	c := defaults()
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.SetOutput(io.Discard)
	if err := settings.Bind(flags, &c); err != nil {
		return c, flags, err
	}
	err := flags.Parse(args)
	return c, flags, err
}

func TestBind(t *testing.T) {
	type env = map[string]string
	for _, tc := range []struct {
		name string
		env  env
		args string
		want func(*config)
	}{
		{"nothing given", nil, "", func(*config) {}},
		{"empty variables", env{"CLFLEET_RATE": "", "CLFLEET_QUEUE": " ", "CLFLEET_MAX_QUEUES": ""}, "", func(*config) {}},
		{"unprefixed variables", env{"SERVER": "x", "RATE": "1"}, "", func(*config) {}},
		{"embedded struct", env{"CLFLEET_SERVER": "a,b"}, "", func(c *config) { c.Server = "a,b" }},
		{"acronym", env{"CLFLEET_HTTP_ADDR": ":1"}, "", func(c *config) { c.HTTPAddr = ":1" }},
		{"flag wins", env{"CLFLEET_RATE": "0.1"}, "--rate 0.2", func(c *config) { c.Rate = 0.2 }},
		{"list variable", env{"CLFLEET_QUEUE": "a, b"}, "", func(c *config) { c.Queue = []string{"a", "b"} }},
		{"list flags replace it", env{"CLFLEET_QUEUE": "a,b"}, "--queue c,d --queue e", func(c *config) { c.Queue = []string{"c,d", "e"} }},
		{"zero is a value", env{"CLFLEET_AUTOSCALE": "false"}, "--max-queues 0", func(c *config) {
			c.Autoscale, c.MaxQueues = new(false), new(0)
		}},
		{"bare bool", nil, "--autoscale", func(c *config) { c.Autoscale = new(true) }},
		{"leading zero", env{"CLFLEET_RETRIES": "010"}, "", func(c *config) { c.Retries = 10 }},
		{"text forms", env{"CLFLEET_LEVEL": "warn"}, "--timeout 2s", func(c *config) {
			c.Level, c.Timeout = new(slog.LevelWarn), new(2*time.Second)
		}},
	} {
		t.Run(tc.name, func(t *testing.T) {
			got, _, err := bind(t, tc.env, strings.Fields(tc.args)...)
			want := defaults()
			tc.want(&want)
			if err != nil || !reflect.DeepEqual(got, want) {
				t.Errorf("got %+v, %v; want %+v", got, err, want)
			}
		})
	}
}

func TestBadVariable(t *testing.T) {
	for _, tc := range []struct{ key, value, want string }{
		{"CLFLEET_RATE", "0,5", `CLFLEET_RATE="0,5": want a number such as 0.5`},
		{"CLFLEET_TIMEOUT", "30", `CLFLEET_TIMEOUT="30": want a duration such as 500ms, 30s or 2h`},
		{"CLFLEET_RETRIES", "300", `CLFLEET_RETRIES="300": value out of range`},
	} {
		t.Run(tc.key, func(t *testing.T) {
			_, flags, err := bind(t, map[string]string{tc.key: tc.value})
			if err == nil || err.Error() != tc.want {
				t.Errorf("got %v, want %s", err, tc.want)
			}
			if flags.Lookup("retries") == nil {
				t.Error("a bad variable left flags out of the help")
			}
		})
	}
}

func TestHelpRevealsNoSecret(t *testing.T) {
	c, first, err := bind(t, map[string]string{"CLFLEET_SERVER": "nats://me:hunter2@broker"})
	must.Succeed(t, err)
	second := pflag.NewFlagSet("same target", pflag.ContinueOnError)
	must.Succeed(t, settings.Bind(second, &c))
	for _, flags := range []*pflag.FlagSet{first, second} {
		help := flags.FlagUsages()
		if strings.Contains(help, "hunter2") {
			t.Errorf("help shows a secret:\n%s", help)
		}
		if !strings.Contains(help, "a share ($CLFLEET_RATE) (default 0.8)") || strings.Count(help, "(default") != 2 {
			t.Errorf("help should show the two defaults that are not zero:\n%s", help)
		}
	}
}

func TestUnsupportedField(t *testing.T) {
	err := settings.Bind(pflag.NewFlagSet("test", pflag.ContinueOnError), &struct{ Logger *slog.Logger }{})
	if err == nil || !strings.Contains(err.Error(), "Logger") {
		t.Errorf("got %v, want an error that names the field", err)
	}
}

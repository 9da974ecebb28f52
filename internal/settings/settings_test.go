package settings_test

import (
	"io"
	"log/slog"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/clfleet/clfleet/internal/settings"
)

type connection struct {
	Server string `desc:"the broker's URL"`
	Token  string `desc:"its token" secret:"true"`
	Pin    int    `desc:"its pin" secret:"true"`
}

type pool struct {
	MaxQueues *int           `desc:"most queues"`
	Autoscale *bool          `desc:"resize the pool"`
	Timeout   *time.Duration `desc:"longest wait"`
	Level     *slog.Level    `desc:"its log level"`
}

type config struct {
	connection
	Pool     pool
	Queue    []string     `desc:"a queue to serve"`
	HTTPAddr string       `desc:"where to listen"`
	Rate     float64      `desc:"a share"`
	Retries  uint8        `desc:"attempts"`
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
		{"empty variables", env{"CLFLEET_RATE": "", "CLFLEET_QUEUE": "", "CLFLEET_POOL_MAX_QUEUES": ""}, "", func(*config) {}},
		{"unprefixed variables", env{"SERVER": "x", "RATE": "1"}, "", func(*config) {}},
		{"embedded struct", env{"CLFLEET_SERVER": "a,b", "CLFLEET_TOKEN": "t"}, "", func(c *config) { c.Server, c.Token = "a,b", "t" }},
		{"acronym", env{"CLFLEET_HTTP_ADDR": ":1"}, "", func(c *config) { c.HTTPAddr = ":1" }},
		{"flag wins", env{"CLFLEET_RATE": "0.1"}, "--rate 0.2", func(c *config) { c.Rate = 0.2 }},
		{"list variable", env{"CLFLEET_QUEUE": "a, b"}, "", func(c *config) { c.Queue = []string{"a", "b"} }},
		{"list flags replace it", env{"CLFLEET_QUEUE": "a,b"}, "--queue c,d --queue e", func(c *config) { c.Queue = []string{"c,d", "e"} }},
		{"zero is a value", env{"CLFLEET_POOL_AUTOSCALE": "false"}, "--pool-max-queues 0", func(c *config) {
			c.Pool.Autoscale, c.Pool.MaxQueues = new(false), new(0)
		}},
		{"bare bool", nil, "--pool-autoscale", func(c *config) { c.Pool.Autoscale = new(true) }},
		{"leading zero", env{"CLFLEET_RETRIES": "010"}, "", func(c *config) { c.Retries = 10 }},
		{"text forms", env{"CLFLEET_POOL_LEVEL": "warn"}, "--pool-timeout 2s", func(c *config) {
			c.Pool.Level, c.Pool.Timeout = new(slog.LevelWarn), new(2*time.Second)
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
		{"CLFLEET_POOL_TIMEOUT", "30", `CLFLEET_POOL_TIMEOUT="30": want a duration such as 500ms, 30s or 2h`},
		{"CLFLEET_RETRIES", "300", `CLFLEET_RETRIES="300": value out of range`},
		{"CLFLEET_PIN", "hunter2", "CLFLEET_PIN is not a valid int"},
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
	c, first, err := bind(t, map[string]string{"CLFLEET_SERVER": "nats://me:hunter2@broker", "CLFLEET_TOKEN": "hunter2"})
	if err != nil {
		t.Fatal(err)
	}
	second := pflag.NewFlagSet("same target", pflag.ContinueOnError)
	if err := settings.Bind(second, &c); err != nil {
		t.Fatal(err)
	}
	for _, flags := range []*pflag.FlagSet{first, second} {
		help := flags.FlagUsages()
		if strings.Contains(help, "hunter2") || strings.Contains(help, "--token") {
			t.Errorf("help shows a secret:\n%s", help)
		}
		if !strings.Contains(help, "a share ($CLFLEET_RATE) (default 0.8)") || strings.Count(help, "(default") != 2 {
			t.Errorf("help should show the two defaults that are not zero:\n%s", help)
		}
	}
}

func TestList(t *testing.T) {
	t.Setenv("CLFLEET_RATE", "0.1")
	c := defaults()
	c.Token = "hunter2"
	list, err := settings.List(c)
	if err != nil || len(list) != 11 {
		t.Fatalf("got %d settings, %v; want 11", len(list), err)
	}
	for _, want := range []settings.Setting{
		{Variable: "CLFLEET_TOKEN", Description: "its token"},
		{Variable: "CLFLEET_POOL_MAX_QUEUES", Flag: "pool-max-queues", Description: "most queues"},
		{Variable: "CLFLEET_QUEUE", Flag: "queue", Default: "default", Description: "a queue to serve", Repeatable: true},
		{Variable: "CLFLEET_RATE", Flag: "rate", Default: "0.8", Description: "a share"},
	} {
		if !slices.Contains(list, want) {
			t.Errorf("%+v is not in %+v", want, list)
		}
	}
}

func TestUnsupportedField(t *testing.T) {
	_, err := settings.List(struct{ Logger *slog.Logger }{})
	if err == nil || !strings.Contains(err.Error(), "Logger") {
		t.Errorf("got %v, want an error that names the field", err)
	}
}

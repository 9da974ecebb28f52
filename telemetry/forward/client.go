package forward

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"google.golang.org/grpc"
	grpcbackoff "google.golang.org/grpc/backoff"
)

// ErrSettings matches the error for a malformed OTEL_EXPORTER_OTLP_* variable.
var ErrSettings = errors.New("bad OTLP setting")

const (
	general   = "OTEL_EXPORTER_OTLP_"
	forTraces = "OTEL_EXPORTER_OTLP_TRACES_"
)

func setting(name string) string {
	return strings.TrimSpace(cmp.Or(os.Getenv(forTraces+name), os.Getenv(general+name)))
}

// clientFromEnv picks the protocol. The clients read the other variables
// themselves. Their own retries are off, as the stream does that without limit.
func clientFromEnv() (otlptrace.Client, error) {
	endpoint := setting("ENDPOINT")
	// The clients would fall back to localhost, or retry an empty host for ever.
	if u, err := url.Parse(endpoint); endpoint != "" && (err != nil || u.Host == "" && u.Scheme != "unix") {
		return nil, fmt.Errorf("%w: %sENDPOINT must be a URL, such as http://collector:4318", ErrSettings, general)
	}
	// The specification's default endpoint is plain http://localhost, where Go's
	// clients would try TLS.
	plain := endpoint == "" && setting("CERTIFICATE") == "" && setting("INSECURE") == ""

	switch protocol := setting("PROTOCOL"); protocol {
	case "", "http/protobuf", "http/json":
		options := []otlptracehttp.Option{otlptracehttp.WithRetry(otlptracehttp.RetryConfig{})}
		if plain {
			options = append(options, otlptracehttp.WithInsecure())
		}
		return otlptracehttp.NewClient(options...), nil
	case "grpc":
		redial := grpc.ConnectParams{Backoff: grpcbackoff.DefaultConfig, MinConnectTimeout: 10 * time.Second}
		redial.Backoff.MaxDelay = 10 * time.Second // The default would sit out two minutes after an outage.
		options := []otlptracegrpc.Option{
			otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig{}), otlptracegrpc.WithDialOption(grpc.WithConnectParams(redial)),
		}
		if plain {
			options = append(options, otlptracegrpc.WithInsecure())
		}
		return otlptracegrpc.NewClient(options...), nil
	default:
		return nil, fmt.Errorf("%w: %sPROTOCOL is %q: use http/protobuf, http/json or grpc", ErrSettings, general, protocol)
	}
}

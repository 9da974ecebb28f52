//go:build !linux

package broker

import (
	"context"
	"errors"
	"log/slog"
	"net"
)

var errNeedsLinux = errors.New("the embedded broker needs Linux: name a fleet with NATS_URL or CLFLEET_JOIN")

type folder struct{}

func enterFolder(context.Context, string, Size, *slog.Logger) (*folder, error) {
	return nil, errNeedsLinux
}

func (*folder) dial(context.Context) (net.Conn, string, error) { return nil, "", errNeedsLinux }

func (*folder) leave() {}

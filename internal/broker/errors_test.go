package broker_test

import (
	"testing"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/clfleet/clfleet/internal/broker"
)

func TestAFailedStoreIsFullOnlyWhenItSaysSo(t *testing.T) {
	for text, want := range map[string]struct{ full, lasting bool }{
		"maximum bytes exceeded":               {full: true},
		"maximum messages exceeded":            {full: true},
		"write 1.blk: no space left on device": {full: true},
		"write 1.blk: disk quota exceeded":     {full: true},
		"message too large":                    {lasting: true},
		"store is closed":                      {},
		"write 1.blk: input/output error":      {},
	} {
		err := &jetstream.APIError{Code: 503, ErrorCode: 10077, Description: text}
		if broker.Full(err) != want.full || broker.Lasting(err) != want.lasting {
			t.Errorf("%s: full %v, lasting %v", text, broker.Full(err), broker.Lasting(err))
		}
	}
}

package broker

import (
	"net/url"
	"strings"
	"testing"

	"github.com/nats-io/nats.go/jetstream"
)

// A URL with a secret in it, escaped or not, gives its host or an error, never the secret.
func FuzzHostsOf(f *testing.F) {
	for _, middle := range []string{"", ":", "/", ",", "#", "?", "@", "%", " ", ":12/", ":12,", ",a,", "@a,", "[", "\n"} {
		f.Add(middle)
	}
	f.Fuzz(func(t *testing.T, middle string) {
		secret := "s3cr3t" + middle + "s3cr3t"
		if hosts, err := hostsOf("nats://" + url.QueryEscape(secret) + "@a:1, b:2"); hosts != "a:1, b:2" {
			t.Errorf("escaped: got %q, %v", hosts, err)
		}
		if strings.Contains(middle, "://") {
			return // Then it is a list of two URLs, and no secret.
		}
		for _, prefix := range []string{"", "nats://", "tls://ada:", "nats://a:1,nats://"} {
			if hosts, _ := hostsOf(prefix + secret + "@host:4222"); strings.Contains(hosts, "s3cr3t") {
				t.Errorf("%q shows as %q", prefix+secret, hosts)
			}
		}
	})
}

func TestAtLeast(t *testing.T) {
	for version, want := range map[string]bool{"2.9.25": false, "2.10.0": true, "2.11.0-RC.1": true, "3.0.0": true, "": false} {
		if got := atLeast(version, "2.10"); got != want {
			t.Errorf("atLeast(%q) = %v", version, got)
		}
	}
}

func TestSize(t *testing.T) {
	for text, want := range map[string]Size{"0": 0, "500MB": 500e6, "1.5 GiB": 3 << 29, "-1": -1, "much": -1, "9EiB": -1, "1,5GB": -1} {
		got := Size(-1)
		if err := got.UnmarshalText([]byte(text)); got != want || (err != nil) != (want < 0) {
			t.Errorf("%q gives %d, %v", text, got, err)
		}
	}
}

func TestAccountCapacityIsForOneReplica(t *testing.T) {
	tier := jetstream.Tier{Store: 30, Limits: jetstream.AccountLimits{MaxStore: 300}}
	if used, limit := accountCapacity(&jetstream.AccountInfo{Tier: tier}, 3); used != 10 || limit != 100 {
		t.Errorf("a plain limit gives %d of %d", used, limit)
	}
	if used, limit := accountCapacity(&jetstream.AccountInfo{Tiers: map[string]jetstream.Tier{"R3": tier}}, 3); used != 10 || limit != 300 {
		t.Errorf("a tier's limit gives %d of %d", used, limit)
	}
}

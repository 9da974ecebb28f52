package records

import "testing"

// FuzzAddress checks that whatever parses as a ticket's address names the same ticket again.
func FuzzAddress(f *testing.F) {
	f.Add("clfleet.job.default.normal.KEY.cut.0.9", "")
	f.Add("clfleet.job.my-queue.low-r1a2b-u3c4d.KEY.add.7", "3")
	f.Add("clfleet.job.a.b", "")
	f.Fuzz(func(t *testing.T, subject, jobs string) {
		header := map[string][]string{HeaderJobs: {jobs}}
		a, err := ParseAddress(&Record{Subject: subject, Header: header})
		if err != nil {
			return
		}
		again, err := ParseAddress(&Record{Subject: a.Subject(), Header: header})
		if err != nil || again.Jobs.First != a.Jobs.First || again.Lane.Main() != a.Lane.Main() || again.Added != a.Added {
			t.Fatalf("%q is %+v, and then %+v, %v", subject, a, again, err)
		}
		if lane, ok := parseRerouteRecord(a.Lane.RerouteRecord()); !ok || lane != again.Lane {
			t.Fatalf("the reroute record of %+v is that of %+v", a.Lane, lane)
		}
	})
}

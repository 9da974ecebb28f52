package telemetry_test

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"go.opentelemetry.io/otel/attribute"
	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"pgregory.net/rapid"

	"github.com/clfleet/clfleet/telemetry"
)

// span makes a span whose times are in microseconds. Parent 0 is none.
func span(id, parent uint64, name string, start, end uint64, attributes ...attribute.KeyValue) *tracepb.Span {
	s := &tracepb.Span{
		TraceId: bytes.Repeat([]byte{0xfb}, 16), SpanId: binary.BigEndian.AppendUint64(nil, id),
		Name: name, StartTimeUnixNano: start * 1000, EndTimeUnixNano: end * 1000,
	}
	if parent != 0 {
		s.ParentSpanId = binary.BigEndian.AppendUint64(nil, parent)
	}
	for _, kv := range attributes {
		s.Attributes = append(s.Attributes, &commonpb.KeyValue{
			Key: string(kv.Key), Value: &commonpb.AnyValue{Value: &commonpb.AnyValue_StringValue{StringValue: kv.Value.AsString()}},
		})
	}
	return s
}

func traceOf(spans ...*tracepb.Span) *telemetry.Trace {
	return &telemetry.Trace{Data: []*tracepb.TracesData{
		{ResourceSpans: []*tracepb.ResourceSpans{{ScopeSpans: []*tracepb.ScopeSpans{{Spans: spans}}}}},
	}}
}

func written(t rapid.TB, write func(io.Writer, *telemetry.Trace) error, trace *telemetry.Trace) string {
	var out strings.Builder
	if err := write(&out, trace); err != nil {
		t.Fatal(err)
	}
	return out.String()
}

func failed(s *tracepb.Span, message string) *tracepb.Span {
	s.Status = &tracepb.Status{Code: tracepb.Status_STATUS_CODE_ERROR, Message: message}
	return s
}

func sample() *telemetry.Trace {
	return traceOf(
		span(1, 0, "run", 0, 32000),
		span(2, 1, "batch", 4000, 28000, telemetry.WorkerKey.String("w1"), telemetry.DeviceKey.String("gpu0")),
		span(3, 2, "blur", 8000, 20000, telemetry.QueueKey.String("0")),
		failed(span(4, 2, "edges", 10000, 24000, telemetry.QueueKey.String("1")), "out of\n\x1b[2Jbounds"),
	)
}

func TestWaterfall(t *testing.T) {
	const want = `trace 00000000000000000000000000000000: 4 spans over 32ms, from 1970-01-01T00:00:00Z
SPAN       START  TOOK
run        0s     32ms  |████████████████████████████████| unknown
  batch    4ms    24ms  |    ████████████████████████    | w1 gpu0
    blur   8ms    12ms  |        ████████████            | queue 0
    edges  10ms   14ms  |          ██████████████        | FAILED: out of �[2Jbounds; queue 1
`
	if got := strings.ReplaceAll(written(t, telemetry.WriteWaterfall, sample()), "  \n", "\n"); got != want {
		t.Errorf("got\n%s", got)
	}
}

func TestWaterfallFoldsButKeepsWhatMatters(t *testing.T) {
	spans := []*tracepb.Span{
		span(1, 0, "run", 0, 9000), span(2, 1, "batch", 500, 8277), failed(span(3, 700, "step", 700, 701), "needle"),
	}
	for id := uint64(10); id < 1010; id++ {
		spans = append(spans, span(id, 1, "batch", id, id+1))
	}
	got := written(t, telemetry.WriteWaterfall, traceOf(spans...))
	if strings.Count(got, "\n") != 11 || !strings.Contains(got, "needle") || !strings.Contains(got, "7.78ms") || !strings.Contains(got, "batch (995 more)") {
		t.Errorf("got\n%s", got)
	}
}

func TestALongSweepHasTotalsAndBarsThatCanBeSeen(t *testing.T) {
	spans := []*tracepb.Span{span(1, 0, "send", 0, 1000)}
	for i := range uint64(40) {
		id, start := 10*(i+1), i*2_000_000
		spans = append(spans,
			span(id, 1, "process", start, start+1000, telemetry.FirstJobKey.String(fmt.Sprint(100*i)), telemetry.LastJobKey.String(fmt.Sprint(100*i+9))),
			span(id+1, id, "run", start, start+750), span(id+2, id, "store", start+750, start+1000),
			span(id+3, id, "step", start+100, start+400, telemetry.QueueKey.String("0"), telemetry.SummedKey.String("300")))
	}
	got := strings.Join(strings.Fields(written(t, telemetry.WriteWaterfall, traceOf(spans...))), " ")
	for _, want := range []string{
		"jobs 0-9", "jobs 1300-1309", "jobs 3900-3909", "run 26s 750µs |" + strings.Repeat("▒", 24) + " |",
		"step (300 more) 100µs 300µs", "process (36 more) 2s 36ms",
		"Batches are sampled: these totals cover 40, with 400 of the jobs.", "TOTAL not traced 0 1m18s run 40 30ms store 40 10ms send 1 0s",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("%q is not in %s", want, got)
		}
	}
}

func TestTotalsIncludeWaitingAndCountEachMomentOnce(t *testing.T) {
	// Two batches wait, and then run side by side. The driver compiles in the middle of that.
	spans := []*tracepb.Span{span(1, 0, "send", 0, 3000)}
	for job := range uint64(2) {
		id := 10 * (job + 1)
		jobs := []attribute.KeyValue{telemetry.FirstJobKey.String(fmt.Sprint(job)), telemetry.LastJobKey.String(fmt.Sprint(job))}
		spans = append(spans,
			span(id, 1, "wait in queue", 2000, 180_000, jobs...), span(id+1, 1, "process", 180_000, 240_000, jobs...),
			span(id+2, id+1, "run", 180_000, 230_000), span(id+3, id+1, "compile", 185_000, 225_000),
			span(id+4, id+1, "step", 225_000, 230_000, telemetry.QueueKey.String("0")),
			span(id+5, id+1, "upload", 230_000, 232_000, telemetry.SummedKey.String("40")),
			span(id+6, id+1, "read back", 230_100, 231_600, telemetry.SummedKey.String("40")),
			span(id+7, id+1, "store", 234_000, 240_000))
	}
	const want = "PHASE COUNT TOTAL wait in queue 2 178ms compile 2 40ms run 2 10ms store 2 6ms " +
		"send 1 2ms upload 80 2ms read back 80 1.5ms between phases 0 500µs"
	if got := strings.Join(strings.Fields(written(t, telemetry.WriteWaterfall, traceOf(spans...))), " "); !strings.HasSuffix(got, want) {
		t.Errorf("got %s", got)
	}
}

func TestTotalsAddUpToAnyTracesLength(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id, moment := rapid.Uint64Range(1, 20), rapid.Uint64Range(0, 40)
		name := rapid.SampledFrom([]string{"wait in queue", "compile", "run", "\x1b[2J"})
		kind := rapid.SampledFrom([]attribute.Key{telemetry.FirstJobKey, telemetry.SummedKey, telemetry.QueueKey, telemetry.WorkerKey})
		tree := traceOf(rapid.SliceOf(rapid.Custom(func(t *rapid.T) *tracepb.Span {
			return span(id.Draw(t, "id"), id.Draw(t, "parent")-1, name.Draw(t, "name"), moment.Draw(t, "start"), moment.Draw(t, "end"),
				kind.Draw(t, "kind").String("2"))
		})).Draw(t, "spans")...).Tree()
		left := tree.Duration
		for _, phase := range tree.Totals().Phases {
			left -= phase.Total
			if phase.Total < 0 || strings.Contains(phase.Name, "\x1b") {
				t.Fatalf("a phase is %+v", phase)
			}
		}
		if left < 0 || left >= time.Microsecond { // shares are rounded down
			t.Fatalf("%v of %v are left", left, tree.Duration)
		}
	})
}

func TestOTLPHasHexIDsAndNumericEnums(t *testing.T) {
	s := failed(span(0xab, 1, `","spanId":"AAAA"`, 1, 2), "")
	s.Links = []*tracepb.Span_Link{{TraceId: make([]byte, 16)}}
	trace := traceOf(s)
	trace.Data = append(trace.Data, trace.Data...)
	const line = `{"resourceSpans":[{"scopeSpans":[{"spans":[{"traceId":"fbfbfbfbfbfbfbfbfbfbfbfbfbfbfbfb","spanId":"00000000000000ab",` +
		`"parentSpanId":"0000000000000001","name":"\",\"spanId\":\"AAAA\"","startTimeUnixNano":"1000","endTimeUnixNano":"2000",` +
		`"links":[{"traceId":"00000000000000000000000000000000"}],"status":{"code":2}}]}]}]}` + "\n"
	if got := written(t, telemetry.WriteOTLP, trace); got != line+line {
		t.Errorf("got\n%s", got)
	}
}

type event struct {
	Name, Ph string
	TS, Dur  float64
	PID, TID int
	Args     struct{ Name string }
}

func perfetto(t rapid.TB, trace *telemetry.Trace) []event {
	var file struct{ TraceEvents []event }
	if err := json.Unmarshal([]byte(written(t, telemetry.WritePerfetto, trace)), &file); err != nil {
		t.Fatal(err)
	}
	return file.TraceEvents
}

func TestPerfettoHasATrackPerQueue(t *testing.T) {
	names := map[[2]int]string{}
	var got []string
	for _, e := range perfetto(t, sample()) {
		if e.Ph == "M" {
			names[[2]int{e.PID, e.TID}] = e.Args.Name
		} else {
			got = append(got, names[[2]int{e.PID}]+"/"+names[[2]int{e.PID, e.TID}]+"/"+e.Name)
		}
	}
	if want := []string{"unknown/host/run", "w1 gpu0/host/batch", "w1 gpu0/queue 0/blur", "w1 gpu0/queue 1/edges"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

// Any spans at all, with cycles, repeats, reversed times and any text, are
// drawn once each, nest on their threads, and send a terminal only text.
func TestAnySpansCanBeDrawn(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		id, moment, text := rapid.Uint64Range(1, 20), rapid.Uint64Range(0, 40), rapid.String()
		ids := map[uint64]bool{}
		trace := traceOf(rapid.SliceOf(rapid.Custom(func(t *rapid.T) *tracepb.Span {
			return failed(span(id.Draw(t, "id"), id.Draw(t, "parent")-1, text.Draw(t, "name"), moment.Draw(t, "start"), moment.Draw(t, "end"),
				telemetry.QueueKey.String(rapid.SampledFrom([]string{"", "0", "\x1b\u202e"}).Draw(t, "queue"))), text.Draw(t, "message"))
		})).Draw(t, "spans")...)
		for _, s := range trace.Data[0].GetResourceSpans()[0].GetScopeSpans()[0].GetSpans() {
			ids[binary.BigEndian.Uint64(s.GetSpanId())] = true
		}

		drawn := slices.DeleteFunc(perfetto(t, trace), func(e event) bool { return e.Ph != "X" })
		if len(drawn) != len(ids) {
			t.Fatalf("%d of %d spans are drawn", len(drawn), len(ids))
		}
		for _, a := range drawn {
			for _, b := range drawn {
				if a.TID == b.TID && a.TS < b.TS && b.TS < a.TS+a.Dur && b.TS+b.Dur > a.TS+a.Dur {
					t.Fatalf("%v and %v overlap on one thread", a, b)
				}
			}
		}
		if out := written(t, telemetry.WriteWaterfall, trace); strings.ContainsFunc(out, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) {
			t.Fatalf("the waterfall is %q", out)
		}
	})
}

func TestExtremeTraces(t *testing.T) {
	endless := span(1, 0, "endless", 0, 0)
	endless.EndTimeUnixNano = math.MaxUint64
	spans := []*tracepb.Span{endless}
	for id := uint64(2); id <= 5000; id++ {
		spans = append(spans, span(id, id-1, "deep", id, 10_000))
	}
	for line := range strings.Lines(written(t, telemetry.WriteWaterfall, traceOf(spans...))) {
		if len(line) > 500 {
			t.Fatalf("a line of %d bytes", len(line))
		}
	}
}

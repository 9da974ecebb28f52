package telemetry

import (
	"strings"

	commonpb "go.opentelemetry.io/proto/otlp/common/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/proto"
)

// maxText bounds each text in a span. A build log can run to megabytes.
const maxText = 4 << 10

// trim makes span fit to be stored, and returns its size. If that is above room
// it first gives up the span's events, links and attributes.
func trim(span *tracepb.Span, room int) int {
	span.Name = clip(span.GetName())
	if status := span.GetStatus(); status != nil {
		status.Message = clip(status.GetMessage())
	}
	clipAttributes(span.GetAttributes())
	for _, event := range span.GetEvents() {
		event.Name = clip(event.GetName())
		clipAttributes(event.GetAttributes())
	}
	for _, link := range span.GetLinks() {
		clipAttributes(link.GetAttributes())
	}
	if size := proto.Size(span); size <= room {
		return size
	}
	span.DroppedEventsCount += uint32(len(span.GetEvents()))
	span.DroppedLinksCount += uint32(len(span.GetLinks()))
	span.DroppedAttributesCount += uint32(len(span.GetAttributes()))
	span.Events, span.Links, span.Attributes = nil, nil, nil
	return proto.Size(span)
}

func clipAttributes(attributes []*commonpb.KeyValue) {
	for _, kv := range attributes {
		kv.Key = clip(kv.GetKey())
		clipValue(kv.GetValue())
	}
}

func clipValue(value *commonpb.AnyValue) {
	switch v := value.GetValue().(type) {
	case *commonpb.AnyValue_StringValue:
		v.StringValue = clip(v.StringValue)
	case *commonpb.AnyValue_ArrayValue:
		for _, element := range v.ArrayValue.GetValues() {
			clipValue(element)
		}
	}
}

// clip also repairs the encoding: protobuf refuses a whole message over one
// Latin-1 comment that a compiler quotes.
func clip(text string) string {
	if len(text) > maxText {
		text = text[:maxText] + "…"
	}
	return strings.ToValidUTF8(text, "\uFFFD")
}

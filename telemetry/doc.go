// Package telemetry records OpenTelemetry traces in a JetStream stream, as OTLP,
// and reads them back: as OTLP/JSON, a Perfetto file, a waterfall or a tree.
//
// Recording never blocks and never fails its caller. Spans that the broker
// cannot take in time are dropped.
package telemetry

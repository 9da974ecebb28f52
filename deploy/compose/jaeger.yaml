# Traces are kept in memory, and go when Jaeger restarts. `submit trace` reads
# the broker's own copy.

receivers:
  otlp:
    protocols:
      http:
        endpoint: 0.0.0.0:4318

# There is no batch processor: it would accept spans before they are stored.
exporters:
  jaeger_storage_exporter:
    trace_storage: recent

extensions:
  jaeger_storage:
    backends:
      recent:
        memory:
          max_traces: 2000
  jaeger_query:
    storage:
      traces: recent
    http:
      endpoint: 0.0.0.0:16686
    grpc:
      endpoint: 127.0.0.1:16685
  healthcheckv2:
    use_v2: true
    http:
      endpoint: 127.0.0.1:13133

service:
  extensions: [jaeger_storage, jaeger_query, healthcheckv2]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none

# A fleet on one machine, with CPU workers. See docs/fleet.md.
#
#   ./make-env
#   docker compose up --build --detach --wait --scale worker=2

name: clfleet

x-service: &service
  restart: unless-stopped
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-check: &check
  interval: 10s
  timeout: 5s
  start_period: 1m

x-client: &client
  <<: *service
  build: {context: ../.., dockerfile: deploy/compose/Dockerfile, target: client}
  init: true
  depends_on:
    nats: {condition: service_healthy}
  environment: &broker
    NATS_URL: nats://nats:4222
    NATS_USER: clfleet
    NATS_PASSWORD: ${NATS_PASSWORD:?run ./make-env first}

services:
  nats:
    <<: *service
    build: {context: ../.., dockerfile: deploy/compose/Dockerfile, target: nats}
    command: [nats-server, --config, /etc/clfleet/nats.conf]
    environment:
      # nats-server parses a variable's value, so text needs quotes of its own.
      CLIENT_PASSWORD: '"${NATS_PASSWORD:?run ./make-env first}"'
      STORE_DIR: '"/data"'
      STORE_LIMIT: ${STORE_LIMIT:--1} # -1 leaves it to the server: three quarters of the disk
    volumes:
      - ./nats.conf:/etc/clfleet/nats.conf:ro
      - nats:/data
    ports: ["127.0.0.1:4222:4222"]
    stop_grace_period: 1m
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO-, "http://127.0.0.1:8222/healthz"]

  worker:
    <<: *client
    build: {context: ../.., dockerfile: deploy/compose/Dockerfile, target: worker}
    command: [worker, --http, ":9464", --log-format, json]
    stop_grace_period: 5m # for the batches in hand; another worker reruns what is cut off
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO-, "http://127.0.0.1:9464/readyz"]

  forwarder:
    <<: *client
    command: [submit, forward]
    environment:
      <<: *broker
      OTEL_EXPORTER_OTLP_ENDPOINT: http://jaeger:4318
    healthcheck: # it has no port, so this tries its way to the broker
      <<: *check
      test: [CMD, submit, workers]

  dashboard:
    <<: *client
    command: [submit, dashboard, --listen, ":8420"]
    environment:
      <<: *broker
      CLFLEET_DASHBOARD_TOKEN: ${CLFLEET_DASHBOARD_TOKEN:?run ./make-env first}
    ports: ["127.0.0.1:8420:8420"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO-, "http://127.0.0.1:8420/healthz"]

  jaeger:
    <<: *service
    image: jaegertracing/jaeger:2.12.0
    user: "10001"
    command: [--config, /etc/clfleet/jaeger.yaml]
    environment:
      OTEL_TRACES_SAMPLER: always_off # or it traces its own queries
    volumes:
      - ./jaeger.yaml:/etc/clfleet/jaeger.yaml:ro
    ports: ["127.0.0.1:16686:16686"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO-, "http://127.0.0.1:13133/status"]

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    user: nobody
    command: [--config.file=/etc/clfleet/prometheus.yaml, --storage.tsdb.path=/prometheus]
    volumes:
      - ./prometheus.yaml:/etc/clfleet/prometheus.yaml:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]

volumes:
  nats:
  prometheus:

# Three NATS servers in place of one, with three copies of every stream. The
# cluster has volumes of its own, so it starts without the lone server's runs.
#
#   docker compose -f compose.yaml -f compose.cluster.yaml up --build --detach --wait

x-node: &node
  command: [nats-server, --config, /etc/clfleet/nats-cluster.conf]

x-cluster: &cluster
  ROUTE_PASSWORD: '"${ROUTE_PASSWORD:?run ./make-env first}"'
  ROUTES: >-
    ["nats://route:${ROUTE_PASSWORD}@nats:6222",
    "nats://route:${ROUTE_PASSWORD}@nats-2:6222",
    "nats://route:${ROUTE_PASSWORD}@nats-3:6222"]
  # All three copies count. Clients cannot learn a cluster's size unless the account has a limit.
  STORE_LIMIT: ${STORE_LIMIT:-30GB}

x-client: &client
  environment:
    NATS_URL: nats://nats:4222,nats://nats-2:4222,nats://nats-3:4222
  depends_on:
    nats-2: {condition: service_healthy}
    nats-3: {condition: service_healthy}

services:
  nats:
    <<: *node
    environment: {<<: *cluster, NODE_NAME: '"nats-1"'}
    volumes: ["./nats-cluster.conf:/etc/clfleet/nats-cluster.conf:ro", "nats-1:/data"]

  nats-2:
    <<: *node
    extends: {file: compose.yaml, service: nats}
    environment: {<<: *cluster, NODE_NAME: '"nats-2"'}
    volumes: ["./nats-cluster.conf:/etc/clfleet/nats-cluster.conf:ro", "nats-2:/data"]
    ports: !override ["127.0.0.1:4223:4222"]

  nats-3:
    <<: *node
    extends: {file: compose.yaml, service: nats}
    environment: {<<: *cluster, NODE_NAME: '"nats-3"'}
    volumes: ["./nats-cluster.conf:/etc/clfleet/nats-cluster.conf:ro", "nats-3:/data"]
    ports: !override ["127.0.0.1:4224:4222"]

  worker: *client
  forwarder: *client
  dashboard: *client

volumes:
  nats-1:
  nats-2:
  nats-3:

# Kafka, the daemon, and a replay of the NATO streams:
#   docker compose -f docker/compose.yaml up --build
name: streamdet

x-streamdet: &streamdet
  build:
    context: ..
    dockerfile: docker/Dockerfile
    args:
      TORCH: ${TORCH:-cpu}
  depends_on:
    kafka:
      condition: service_healthy
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  kafka:
    image: apache/kafka:4.1.0
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://localhost:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:19092", --list]
      interval: 10s
      timeout: 20s
      retries: 12

  daemon:
    <<: *streamdet
    command:
      - run
      - --config=/etc/streamdet/nato.yaml
      - --set=kafka.bootstrap_servers=kafka:19092
      - --set=http.host=0.0.0.0
    ports: ["127.0.0.1:9464:9464"]
    restart: on-failure
    stop_grace_period: 60s  # a clean stop saves every partition's state

  replay:
    <<: *streamdet
    command:
      - replay
      - ${SCENARIO:-set-c-abnormal}
      - --config=/etc/streamdet/nato.yaml
      - --set=kafka.bootstrap_servers=kafka:19092

# A fleet's first host. Copy env.example to .env, fill it in, and run `docker compose up -d --build`.
name: cuzk

x-common: &common
  restart: unless-stopped
  init: true

services:
  postgres:
    <<: *common
    image: postgres:15
    environment:
      POSTGRES_USER: cuzk
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?}
    configs:
      - source: databases
        target: /docker-entrypoint-initdb.d/databases.sql
    volumes:
      - postgres:/var/lib/postgresql/data
    ports:
      - ${FLEET_ADDRESS:-127.0.0.1}:5432:5432
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=cuzk]
      interval: 5s
      retries: 24

  s3:
    <<: *common
    image: chrislusf/seaweedfs:4.18
    # Only the S3 port asks for credentials, so the others stay on the container's loopback.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=0
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment:
      AWS_ACCESS_KEY_ID: cuzk
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}
    volumes:
      - s3:/data
    ports:
      - ${FLEET_ADDRESS:-127.0.0.1}:8333:8333
    healthcheck:
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]
      interval: 5s
      retries: 24

  prefect:
    <<: *common
    build: { context: .., dockerfile: docker/Dockerfile, target: cpu }
    image: cuzk:cpu
    pull_policy: build
    entrypoint: [prefect, server, start, --host, 0.0.0.0]
    environment:
      PREFECT_SERVER_API_AUTH_STRING: cuzk:${PREFECT_PASSWORD:?}
      PREFECT_SERVER_DATABASE_CONNECTION_URL: postgresql+asyncpg://cuzk:${POSTGRES_PASSWORD:?}@postgres/prefect
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /var/lib/cuzk/ui
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      DO_NOT_TRACK: "1"
      PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS: "20"
      PREFECT_SERVER_SERVICES_SCHEDULER_MIN_SCHEDULED_TIME: PT1M
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE: "200"
      PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL: "1"
      PREFECT_SERVER_SERVICES_DB_VACUUM_ENABLED: events,flow_runs
      PREFECT_SERVER_SERVICES_DB_VACUUM_RETENTION_PERIOD: P14D
      # Task runs' events are most of what a sector leaves, and nothing reads them once recorded.
      PREFECT_SERVER_SERVICES_DB_VACUUM_LOOP_SECONDS: "600"
      PREFECT_SERVER_SERVICES_DB_VACUUM_EVENT_RETENTION_OVERRIDES: >-
        {"prefect.task-run.Pending": 600, "prefect.task-run.Running": 600, "prefect.task-run.Completed": 600,
        "prefect.artifact-collection.updated": 600}
    ports:
      - ${FLEET_ADDRESS:-127.0.0.1}:4200:4200
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 10s
      start_period: 2m

  worker:
    <<: *common
    build: { context: .., dockerfile: docker/Dockerfile, target: cuda }
    image: cuzk:cuda
    pull_policy: build
    # One host of a fleet runs `serve`, for the schedules and alerts; the others run `worker`.
    command: [serve]
    environment:
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: cuzk:${PREFECT_PASSWORD:?}
      CUZK_DATABASE_URL: postgresql://cuzk:${POSTGRES_PASSWORD:?}@postgres/cuzk
      CUZK_STORE_URL: s3://cuzk
      AWS_ENDPOINT: http://s3:8333
      AWS_ALLOW_HTTP: "true"
      AWS_ACCESS_KEY_ID: cuzk
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?}
      CUZK_PARAMS: /params
      CUZK_PRELOAD: ${CUZK_PRELOAD:-}
      CUZK_LISTEN: 0.0.0.0:9820
      CUZK_METRICS_LISTEN: 0.0.0.0:9821
      # Callers on this host arrive from the network's gateway or from HAProxy, and others from their
      # own address. Those need FLEET_ADDRESS to be set, and their network to be named in .env.
      CUZK_ALLOWED_NETWORKS: 172.29.82.1/32,172.29.82.201/32,${CUZK_ALLOWED_NETWORKS:-}
    volumes:
      - home:/var/lib/cuzk
      - ${PARAMS_FOLDER:-/var/tmp/filecoin-proof-parameters}:/params:ro
    ports:
      - ${FLEET_ADDRESS:-127.0.0.1}:9820:9820
      - ${FLEET_ADDRESS:-127.0.0.1}:9821:9821
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - { driver: nvidia, count: all, capabilities: [gpu] }
    stop_grace_period: 10m
    # HAProxy must find it at the same address after an upgrade has replaced the container.
    networks:
      default: { ipv4_address: 172.29.82.200 }
    # It has no depends_on, since PoSt needs none of the servers and the rest waits for them.

  haproxy:
    <<: *common
    image: haproxy:2.6
    environment:
      BIND: 0.0.0.0:9830
      HOST_A: 172.29.82.200:9820
      HOST_B: # This passes on the value in .env, if there is one.
    volumes:
      - ./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro
    # It would pass any caller on to the worker, so only a Curio on this host may reach it.
    ports:
      - 127.0.0.1:9830:9830
    networks:
      default: { ipv4_address: 172.29.82.201 }

configs:
  databases:
    content: CREATE DATABASE prefect;

networks:
  default:
    ipam:
      config:
        - { subnet: 172.29.82.0/24, gateway: 172.29.82.1 }

volumes:
  home:
  postgres:
  s3:

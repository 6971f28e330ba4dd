# PostgreSQL, the Prefect server, workers and the dashboard. docs/cluster.md says how to use it.
name: cavvy

# Only cpu-worker builds this image, because two builds of one tag collide. No registry has it.
x-cavvy: &cavvy
  image: cavvy:cpu
  pull_policy: never
  init: true
  restart: unless-stopped

x-workspace: &workspace
  CAVVY_DATABASE_URL: postgresql://cavvy@postgres:5432/cavvy
  PGPASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
  CAVVY_ARTIFACTS: ${CAVVY_ARTIFACTS:-/artifacts}
  # These are passed on if they are set.
  CAVVY_LEASE_SECONDS:
  AWS_ACCESS_KEY_ID:
  AWS_SECRET_ACCESS_KEY:
  AWS_DEFAULT_REGION:
  AWS_ENDPOINT_URL:

x-worker: &worker
  <<: *cavvy
  environment:
    <<: *workspace
    PREFECT_API_URL: http://prefect:4200/api
    PREFECT_UI_URL: http://127.0.0.1:4200
    PREFECT_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?Choose a password for Prefect}
  volumes: [artifacts:/artifacts]
  depends_on:
    prefect: {condition: service_healthy}
  stop_grace_period: 2m  # Time for a checkpoint.
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/health')"]
    interval: 30s
    start_period: 2m

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    command: [postgres, -c, max_connections=500]
    environment:
      POSTGRES_USER: cavvy
      POSTGRES_DB: cavvy
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
    volumes:
      - database:/var/lib/postgresql/data
      - ./prefect.sql:/docker-entrypoint-initdb.d/prefect.sql:ro
    ports: ["127.0.0.1:5432:5432"]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, cavvy, --dbname, prefect]
      interval: 5s
      start_period: 1m

  prefect:
    <<: *cavvy
    command: [prefect, server, start, --host, 0.0.0.0, --port, "4200"]
    environment:
      DO_NOT_TRACK: "1"
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_API_AUTH_STRING: admin:${PREFECT_PASSWORD:?Choose a password for Prefect}
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: cavvy
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the database}
      PREFECT_SERVER_UI_API_URL: http://127.0.0.1:4200/api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: ${PREFECT_UI_FILES:-/home/cavvy/prefect-ui}
    depends_on:
      postgres: {condition: service_healthy}
    ports: ["127.0.0.1:4200:4200"]
    healthcheck:
      test:
        [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:4200/api/health')"]
      interval: 10s
      start_period: 3m

  cpu-worker:
    <<: *worker
    build:
      {context: .., dockerfile: docker/Dockerfile, target: cpu, args: [BASE_IMAGE, TORCH_INDEX]}
    command: [cavvy, worker, --health]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    image: cavvy:cuda
    build: {context: .., dockerfile: docker/Dockerfile, target: cuda, args: [BASE_IMAGE]}
    command: [cavvy, worker, --health, --gpus, "${CAVVY_GPUS:-0}"]
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]

  dashboard:
    <<: *cavvy
    command: [cavvy, dashboard, --host, 0.0.0.0, --port, "8501"]
    environment:
      <<: *workspace
      CAVVY_DASHBOARD_PASSWORD: ${DASHBOARD_PASSWORD:?Choose a password for the dashboard}
    volumes: [artifacts:/artifacts]
    depends_on:
      postgres: {condition: service_healthy}
    ports: ["127.0.0.1:8501:8501"]
    healthcheck:
      test:
        [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8501/_stcore/health')"]
      interval: 30s
      start_period: 1m

volumes:
  database:
  artifacts:

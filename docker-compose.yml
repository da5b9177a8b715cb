name: optbench

x-environment: &environment
  OPTBENCH_DATABASE_URL: postgresql://optbench:${OPTBENCH_DB_PASSWORD:-optbench}@db:5432/optbench
  OPTBENCH_PLUGINS: ${OPTBENCH_PLUGINS:-}

x-optbench: &optbench
  build: .
  init: true
  restart: unless-stopped
  volumes:
    - home:/var/lib/optbench
  depends_on:
    migrate:
      condition: service_completed_successfully

x-worker: &worker
  <<: *optbench
  environment:
    <<: *environment
    OPTBENCH_HEALTH_FILE: /tmp/optbench-healthy
  healthcheck:
    test: ["CMD-SHELL", "find $$OPTBENCH_HEALTH_FILE -newermt '-30 seconds' | grep -q ."]
    interval: 10s
    start_period: 120s

services:
  db:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: optbench
      POSTGRES_PASSWORD: ${OPTBENCH_DB_PASSWORD:-optbench}
      POSTGRES_DB: optbench
    volumes:
      - database:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that initialises the volume listens only on its socket.
      test: ["CMD", "pg_isready", "-h", "127.0.0.1", "-U", "optbench"]
      interval: 2s
      retries: 30

  migrate:
    <<: *optbench
    command: ["optbench", "migrate"]
    environment: *environment
    restart: "no"
    depends_on:
      db:
        condition: service_healthy

  api:
    <<: *optbench
    command: ["optbench", "serve", "--host", "0.0.0.0", "--port", "8000", "--workers", "0"]
    environment:
      <<: *environment
      OPTBENCH_TOKEN: ${OPTBENCH_TOKEN:-}
      # Safe only because the port below is published on loopback alone.
      OPTBENCH_ALLOW_NO_TOKEN: "1"
      OPTBENCH_ALLOWED_HOSTS: api
    ports:
      - 127.0.0.1:${OPTBENCH_PORT:-8000}:8000
    healthcheck:
      test: ["CMD", "curl", "-fsS", "--noproxy", "*", "http://127.0.0.1:8000/health"]
      interval: 10s
      start_period: 30s

  worker:
    <<: *worker
    command: ["optbench", "worker", "--device", "cpu"]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    command: ["optbench", "worker", "--device", "cuda"]
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu]

volumes:
  database:
  home:

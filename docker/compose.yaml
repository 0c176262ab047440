# PostgreSQL and a worker. Choose two passwords, then:
#   POSTGRES_PASSWORD=... PGMISS_PASSWORD=... docker compose -f docker/compose.yaml up
# For a GPU, add: -f docker/compose.cuda.yaml
name: pgmiss

x-pgmiss: &pgmiss
  build:
    context: ..
    dockerfile: docker/Dockerfile
  environment:
    PGMISS_DATABASE_URL: postgresql://health@postgres/health
    # Apart from the URL, so that it needs no escaping.
    PGPASSWORD: ${PGMISS_PASSWORD:?Choose a password for the database's owner}
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    # Statements and error details can hold patients' values.
    command: [postgres, -c, log_min_error_statement=panic, -c, log_error_verbosity=terse]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Choose a password for the superuser}
      PGMISS_PASSWORD: ${PGMISS_PASSWORD:?Choose a password for the database's owner}
    ports: ["127.0.0.1:5432:5432"]
    shm_size: 1gb
    volumes:
      - data:/var/lib/postgresql
      - ./owner.sql:/docker-entrypoint-initdb.d/owner.sql:ro
    healthcheck:
      # Over TCP, which the image's first, temporary server does not answer.
      test: [CMD, pg_isready, --host, 127.0.0.1]
      interval: 2s
      retries: 30

  init:
    <<: *pgmiss
    command: [init]
    depends_on:
      postgres: {condition: service_healthy}

  worker:
    <<: *pgmiss
    command: [worker, --metrics-port, "9464"]
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    depends_on:
      init: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/health')"]
      interval: 15s

volumes:
  data:

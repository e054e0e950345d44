# PROJECT=/path/to/project LEDGER_PASSWORD=... docker compose -f deploy/compose.yaml up -d
x-reportfan: &reportfan
  image: reportfan:0.1.0
  environment:
    REPORTFAN_LEDGER: postgresql://reportfan@ledger/reportfan
    PGPASSWORD: ${LEDGER_PASSWORD:?choose a password for the ledger}
  volumes:
    - ${PROJECT:?name the folder that has reportfan.toml}:/project:ro
  read_only: true
  cap_drop: [ALL]

services:
  ledger:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: reportfan
      POSTGRES_PASSWORD: ${LEDGER_PASSWORD:?choose a password for the ledger}
    volumes:
      - ledger:/var/lib/postgresql/data
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, reportfan]
      interval: 2s
      retries: 30

  migrate:
    <<: *reportfan
    build:
      context: ..
      dockerfile: deploy/Dockerfile
    command: [migrate]
    tmpfs: [/tmp]
    depends_on:
      ledger:
        condition: service_healthy

  reportfan:
    <<: *reportfan
    command: [run, --processes, "2"]
    restart: unless-stopped
    # A mail at its closing dot waits up to ten minutes for the relay's reply.
    stop_grace_period: 690s
    volumes:
      - ${PROJECT:?name the folder that has reportfan.toml}:/project:ro
      - /tmp # on disk, since a large run is spooled here
      - state:/var/tmp # the service's last commits, by which it notices a restored ledger
    ports:
      - 127.0.0.1:8025:8025
      - 127.0.0.1:8026:8026
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as it; it.urlopen('http://127.0.0.1:8025/healthz', timeout=5)"]
      interval: 30s
    depends_on:
      migrate:
        condition: service_completed_successfully

volumes:
  ledger:
  state:

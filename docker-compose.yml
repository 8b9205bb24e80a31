# Postgres and pgcast on one machine. Make the secrets once, then start:
#
#   for name in POSTGRES_PASSWORD PGCAST_JWT_SECRET PGCAST_PUBLISHABLE_KEY PGCAST_SECRET_KEY; do
#     echo "$name=$(openssl rand -hex 32)"
#   done >> .env
#   docker compose up --detach --wait
#
# Both ports are on loopback; POSTGRES_PORT and PGCAST_HOST_PORT move them.
# To serve other machines, put a proxy with TLS in front of pgcast.
name: pgcast

x-database: &database
  DATABASE_URL: postgres://postgres@postgres:5432/postgres?sslmode=disable
  # Outside the URL, the password needs no percent-encoding.
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?set it in .env to the password for the postgres role, such as the output of openssl rand -hex 32}

x-pgcast: &pgcast
  build: .
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  postgres:
    image: postgres:18
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_PASSWORD: *password
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP, because the image's first-run server listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]
      interval: 2s
      timeout: 5s
      retries: 5
      start_period: 1m

  migrate:
    <<: *pgcast
    command: [migrate]
    environment: *database
    healthcheck:
      disable: true
    depends_on:
      postgres:
        condition: service_healthy

  pgcast:
    <<: *pgcast
    command: [serve]
    restart: unless-stopped
    stop_grace_period: 30s
    environment:
      <<: *database
      PGCAST_ADDR: 0.0.0.0:4000
      PGCAST_JWT_SECRET: ${PGCAST_JWT_SECRET:?set it in .env to the secret that signs user tokens, 32 bytes or more, such as the output of openssl rand -hex 32}
      PGCAST_PUBLISHABLE_KEY: ${PGCAST_PUBLISHABLE_KEY:?set it in .env to the key that browsers and apps send, such as the output of openssl rand -hex 32}
      PGCAST_SECRET_KEY: ${PGCAST_SECRET_KEY:?set it in .env to the key that only your servers hold, such as the output of openssl rand -hex 32}
      # Passed on if .env has them. Add any other setting here in the same way.
      PGCAST_WEBHOOKS:
      PGCAST_WEBHOOK_ALLOW:
      PGCAST_ALLOWED_ORIGINS:
    ports:
      - 127.0.0.1:${PGCAST_HOST_PORT:-4000}:4000
    healthcheck:
      test: [CMD, pgcast, health]
      interval: 5s
      timeout: 5s
      start_period: 30s
    depends_on:
      migrate:
        condition: service_completed_successfully

volumes:
  postgres:

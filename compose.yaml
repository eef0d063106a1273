# The team server. docs/deployment.md says what this trusts.
#
#   docker compose up --detach --wait
#   docker compose exec server sandboxer token create NAME --role admin
name: sandboxer

services:
  server:
    image: sandboxer-server
    build:
      context: .
      dockerfile: deploy/Dockerfile
    init: true
    restart: unless-stopped
    depends_on:
      database:
        condition: service_healthy
    environment:
      SANDBOXER_DATABASE_URL: postgresql://sandboxer@database/sandboxer
      SANDBOXER_BACKEND: docker
      SANDBOXER_HOME: ${SANDBOXER_DATA:-/var/lib/sandboxer}
      SANDBOXER_PUBLIC_URL:
      SANDBOXER_LOG_MB:
      SANDBOXER_MAX_SANDBOXES:
      SANDBOXER_IMAGE:
    ports:
      - ${SANDBOXER_LISTEN:-127.0.0.1:7717}:7717
    volumes:
      # The host's engine runs the sandboxes, and looks for their mounts on the host: one path for both.
      - ${SANDBOXER_DATA:-/var/lib/sandboxer}:${SANDBOXER_DATA:-/var/lib/sandboxer}
      - ${SANDBOXER_ENGINE_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - secrets:/secrets:ro
    networks: [default, database]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, python3, -c, "import urllib.request as it; it.urlopen('http://127.0.0.1:7717/healthz')"]
      interval: 5s
      timeout: 10s
      start_period: 60s
    # Hooks under way get 30 s to finish.
    stop_grace_period: 40s

  database:
    image: postgres:17-trixie
    restart: unless-stopped
    # The password is made at the first start.
    entrypoint: [sh, -ec]
    command:
      - |
        file=/secrets/database-password
        [ -s $$file ] || (umask 077; od -An -N32 -tx1 /dev/urandom | tr -d ' \n' >$$file; sync $$file)
        export POSTGRES_PASSWORD="$$(cat $$file)"
        exec docker-entrypoint.sh postgres
    environment:
      POSTGRES_USER: sandboxer
    volumes:
      - database:/var/lib/postgresql/data
      - secrets:/secrets
    networks: [database]
    healthcheck:
      # Over TCP, which is closed while the database is first being set up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=sandboxer]
      interval: 2s
      start_period: 60s

networks:
  database:
    internal: true

volumes:
  database:
  secrets:

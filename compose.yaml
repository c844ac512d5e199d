# The dashboard and the scheduler. Put farm.toml and .env beside this file; docs/guides/operations.md has the rest.
services:
  farm:
    build:
      context: .
      dockerfile: images/server/Dockerfile
      network: ${FARM_BUILD_NETWORK:-default}
      args:
        - BASE_IMAGE=${FARM_BASE_IMAGE:-debian:12-slim}
        - FARM_EXTRAS
        - PIP_INDEX_URL
    environment:
      - FARM_TOKEN=${FARM_TOKEN:?put FARM_TOKEN=<a long random text> in .env}
      # Never empty: on 0.0.0.0 the server would then answer to any name that a web page points at this machine.
      - FARM_ALLOW_HOST=${FARM_ALLOW_HOST:-localhost}
      - FARM_NOTIFY_URL
      - FARM_BASE_IMAGE
      - PIP_INDEX_URL
    ports:
      - ${FARM_ADDRESS:-127.0.0.1}:${FARM_PORT:-8000}:8000
    volumes:
      - data:/data
      # The folder and not the file, or the container would miss what an editor saves under a new inode.
      - ${FARM_SETTINGS:-.}:/settings:ro
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - |
          import http.client
          server = http.client.HTTPConnection("127.0.0.1", 8000)
          server.request("GET", "/healthz")
          raise SystemExit(server.getresponse().status != 200)
      interval: 15s
      timeout: 10s
      start_period: 60s
    init: true
    restart: unless-stopped
    stop_grace_period: 30s
    cap_drop:
      - ALL
    security_opt:
      - no-new-privileges:true

volumes:
  data:

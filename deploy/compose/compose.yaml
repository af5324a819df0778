# Three replicas behind nginx, at http://127.0.0.1:8700/mcp. Run these commands in this directory:
#   printf 'CLUSTER_SECRET=%s\nSTORE_PASSWORD=%s\n' "$(openssl rand -hex 32)" "$(openssl rand -hex 16)" > .env
#   trunkline key new me --print >> config/gateway.toml
#   docker compose up --detach
# nginx resolves the replicas' addresses only when it loads. After you recreate a replica, run:
#   docker compose exec nginx nginx -s reload
name: trunkline

x-replica: &replica
  build: ../..
  image: trunkline
  init: true
  restart: unless-stopped
  stop_grace_period: 40s
  depends_on: [redis, postgres]
  ulimits: { nofile: 65536 }
  environment:
    CLUSTER_SECRET: ${CLUSTER_SECRET:?}
    REDIS_URL: redis://:${STORE_PASSWORD:?}@redis
    POSTGRES_URL: postgres://trunkline:${STORE_PASSWORD:?}@postgres/trunkline

services:
  # Each replica has its own volume, so that records not yet exported survive its container.
  replica-1:
    <<: *replica
    hostname: replica-1
    volumes: ["./config:/etc/trunkline:ro", "replica-1:/var/lib/trunkline"]
  replica-2:
    <<: *replica
    hostname: replica-2
    volumes: ["./config:/etc/trunkline:ro", "replica-2:/var/lib/trunkline"]
  replica-3:
    <<: *replica
    hostname: replica-3
    volumes: ["./config:/etc/trunkline:ro", "replica-3:/var/lib/trunkline"]
  nginx:
    image: nginx:1.28
    restart: unless-stopped
    depends_on: [replica-1, replica-2, replica-3]
    ports: ["127.0.0.1:8700:8700"]
    volumes: ["./nginx.conf:/etc/nginx/conf.d/default.conf:ro"]
  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, --appendonly, "yes", --requirepass, "${STORE_PASSWORD:?}"]
    volumes: ["redis:/data"]
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: trunkline
      POSTGRES_PASSWORD: ${STORE_PASSWORD:?}
    volumes: ["postgres:/var/lib/postgresql/data"]

volumes:
  replica-1:
  replica-2:
  replica-3:
  redis:
  postgres:

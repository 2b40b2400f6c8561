# A gateway with PostgreSQL, MinIO and Prometheus, published on loopback only. See docs/operations.md.
name: unhaze

services:
  gateway:
    build: {context: ., dockerfile: api/Dockerfile}
    environment:
      UNHAZE_API_KEYS: local:${UNHAZE_API_KEY:?put it in .env},prometheus:${METRICS_KEY:?put it in .env}
      UNHAZE_S3_PREFIXES: local:s3://flights
      UNHAZE_DATABASE_URL: postgresql://unhaze:${POSTGRES_PASSWORD:?put it in .env}@postgres:5432/unhaze
      UNHAZE_STORAGE: s3://unhaze/gateway
      UNHAZE_S3_PUBLIC_ENDPOINT: http://127.0.0.1:9000
      AWS_ENDPOINT_URL_S3: http://minio:9000
      AWS_DEFAULT_REGION: us-east-1
      AWS_ACCESS_KEY_ID: unhaze
      AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?put it in .env}
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:8001:8001"]
    volumes: [/data, /tmp]
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/readyz')"]
      interval: 10s
      start_period: 60s
    stop_grace_period: 30s
    depends_on: [postgres, minio]  # it waits for them by itself
    restart: unless-stopped

  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: unhaze
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    volumes: ["postgres:/var/lib/postgresql"]
    restart: unless-stopped

  minio:
    image: quay.io/minio/minio:RELEASE.2025-01-20T14-49-07Z
    # A folder at the top of its drive is a bucket.
    entrypoint: [sh, -c, "mkdir -p /data/unhaze /data/flights && exec minio server --address :9000 /data"]
    environment:
      MINIO_ROOT_USER: unhaze
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD}
      MINIO_UPDATE: "off"
      MINIO_BROWSER: "off"
      MINIO_CALLHOME_ENABLE: "off"
    ports: ["127.0.0.1:9000:9000"]
    volumes: ["minio:/data"]
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    configs:
      - {source: prometheus, target: /etc/prometheus/prometheus.yml}
    volumes: ["prometheus:/prometheus", "./helm/files/alerts.yaml:/etc/prometheus/alerts.yaml:ro"]
    restart: unless-stopped

configs:
  prometheus:
    content: |
      global: {scrape_interval: 15s}
      rule_files: [alerts.yaml]
      scrape_configs:
        - job_name: unhaze
          authorization: {credentials: "${METRICS_KEY}"}
          static_configs: [{targets: ["gateway:8000"]}]

volumes:
  postgres:
  minio:
  prometheus:

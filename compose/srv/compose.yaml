# WORKERS identical containers that find each other, and their own index, in DNS SRV records.
# Run `make images` first. `docker compose down` keeps the checkpoints; add --volumes to start from zero.

services:
  worker:
    image: ${TENSORFLOW_IMAGE:-tfsup-tensorflow}
    pull_policy: never
    scale: ${WORKERS:-2}
    command: [python, custom_loop.py, "%checkpoint_path%", "--steps=${STEPS:-600}", "--pause=${PAUSE:-0.1}"]
    user: root # only until tfsup has made its directories and become TFSUP_USER
    environment:
      TFSUP_USER: trainer
      TFSUP_WORKERS: srv:_tf._tcp.train.internal
      TFSUP_NUM_WORKERS: ${WORKERS:-2}
      TFSUP_DNS_SERVER: ${SUBNET:-10.222.0}.2 # Docker's resolver passes no question on from an internal network
      TFSUP_CHECKPOINT_DIR: /scratch/checkpoints
      TFSUP_CHECKPOINT_URL: s3://checkpoints/fashion
      TFSUP_MAX_RESTARTS: ${MAX_RESTARTS:-5}
      TFSUP_PEER_TIMEOUT: ${PEER_TIMEOUT:-10s}
      TFSUP_GRACE: 30s # the same as stop_grace_period
      TFSUP_STOP_TIMEOUT: 2s # TensorFlow ignores SIGTERM, so waiting longer gains nothing
      AWS_ENDPOINT_URL: http://minio:9000
      AWS_ACCESS_KEY_ID: example
      AWS_SECRET_ACCESS_KEY: example-secret
      AWS_REGION: us-east-1
    stop_grace_period: 30s
    depends_on:
      dns: { condition: service_started }
      minio: { condition: service_healthy }

  # Stands in for a scheduler's DNS: one SRV record for each worker's container, and that container's address,
  # which it has from Docker's resolver (127.0.0.11).
  dns:
    image: ${DNSMASQ_IMAGE:-tfsup-dnsmasq}
    pull_policy: never
    command:
      - sh
      - -c
      - |
        for name in $$(seq -f '${COMPOSE_PROJECT_NAME}-worker-%g' ${WORKERS:-2}); do
          set -- "$$@" "--srv-host=_tf._tcp.train.internal,$$name,2222" "--server=/$$name/127.0.0.11"
        done
        exec dnsmasq --cache-size=0 "$$@"
    networks:
      default:
        ipv4_address: ${SUBNET:-10.222.0}.2

  minio:
    extends: { file: ../minio.yaml, service: minio }

networks:
  default:
    internal: true
    ipam:
      config:
        - subnet: ${SUBNET:-10.222.0}.0/24
          ip_range: ${SUBNET:-10.222.0}.128/25 # leaves the DNS server's address free

volumes:
  store:

# A chief, two workers and a parameter server. It trains on while a worker is away, and ends when the chief has finished.
# Run `make images` first. `docker compose down` keeps the checkpoints; add --volumes to start from zero.

x-task: &task
  image: ${TENSORFLOW_IMAGE:-tfsup-tensorflow}
  pull_policy: never
  command: [python, parameter_server.py, "%checkpoint_path%", "--steps=${STEPS:-600}", "--pause=${PAUSE:-0.1}"]
  environment:
    TFSUP_CHIEF: chief
    TFSUP_WORKERS: worker-0,worker-1
    TFSUP_PS: ps
    TFSUP_CHECKPOINT_DIR: /checkpoints
    TFSUP_CHECKPOINT_URL: s3://checkpoints/fashion
    TFSUP_MAX_RESTARTS: ${MAX_RESTARTS:-5}
    TFSUP_PEER_TIMEOUT: ${PEER_TIMEOUT:-10s}
    TFSUP_LINGER: 0s # the workers are servers, which never end by themselves
    TFSUP_GRACE: 30s # the same as stop_grace_period
    TFSUP_STOP_TIMEOUT: 2s # this trainer does not save on SIGTERM
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: example
    AWS_SECRET_ACCESS_KEY: example-secret
    AWS_REGION: us-east-1
  stop_grace_period: 30s
  depends_on:
    minio: { condition: service_healthy }

services:
  chief:
    <<: *task
    hostname: chief
  worker-0:
    <<: *task
    hostname: worker-0
  worker-1:
    <<: *task
    hostname: worker-1
  ps:
    <<: *task
    hostname: ps
  minio:
    extends: { file: ../minio.yaml, service: minio }

networks:
  default:
    internal: true

volumes:
  store:

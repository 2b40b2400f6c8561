# Ray Serve's configuration for unhaze's replicas: `serve deploy workers/serve.yaml`. See docs/scaling.md.
# Every node needs unhaze[ray], and in its environment UNHAZE_RAY_TOKEN and the S3 credentials. Ray shows this
# file on its dashboard, so keep secrets out of it.
proxy_location: EveryNode
http_options:
  host: 0.0.0.0
  port: 8000
logging_config:
  enable_access_log: false
applications:
  - name: unhaze
    route_prefix: /
    import_path: unhaze_workers.replicas.deployment:app
    runtime_env:
      env_vars: {}  # such as UNHAZE_TRITON, or UNHAZE_MODELS, UNHAZE_TRUST and UNHAZE_MODELS_DIR
    deployments:
      - name: replica
        ray_actor_options:
          num_cpus: 1  # a replica works on this many pictures at once
          num_gpus: 0  # 0.25 puts four replicas on one GPU
        autoscaling_config:
          min_replicas: 1
          max_replicas: 16
          target_ongoing_requests: 2  # twice num_cpus
          look_back_period_s: 15
          upscale_delay_s: 2
          downscale_delay_s: 300
        max_ongoing_requests: 64
        max_queued_requests: 256  # for each proxy; past it, callers get 503

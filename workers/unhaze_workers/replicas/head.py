"""The child process of `private.private_cluster`: runs Ray until its standard input closes."""

import json
import logging
import os
import shutil
import sys

# These cores are ours already, so there is no reason to wait and see whether a load lasts.
_PROMPT = {"metrics_interval_s": 1, "look_back_period_s": 2, "upscale_delay_s": 0}


def main() -> None:
    # Whatever Ray prints must not be taken for the sign that it is ready.
    ready = os.dup(1)
    os.dup2(2, 1)
    settings, replicas, port, home, scratch = json.loads(sys.stdin.buffer.readline())

    import ray
    from ray import serve

    from unhaze_workers.replicas.deployment import AUTOSCALING, DEPLOYMENT

    logging.getLogger("ray.serve").setLevel(logging.WARNING)
    try:
        ray.init("local", num_cpus=replicas, include_dashboard=False, logging_level=logging.WARNING)
        quiet = {"log_level": "WARNING", "enable_access_log": False}
        serve.start(http_options={"host": "127.0.0.1", "port": port}, logging_config=quiet)
        # Ray packs shares onto single GPUs, so each must divide one.
        gpus = int(ray.cluster_resources().get("GPU", 0))
        share = gpus and (10_000 // -(-replicas // gpus)) / 10_000
        deployment = DEPLOYMENT.options(
            autoscaling_config=AUTOSCALING | _PROMPT | {"max_replicas": replicas},
            # The real home has AWS credentials and the cache of engines.
            ray_actor_options={"num_cpus": 1, "num_gpus": share, "runtime_env": {"env_vars": {"HOME": home}}},
            logging_config=quiet,
        )
        serve.run(deployment.bind(**settings), name="unhaze")
        os.write(ready, b"R")
        os.read(0, 1)
    finally:
        ray.shutdown()
        # A gateway that was killed cannot remove it.
        shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main()

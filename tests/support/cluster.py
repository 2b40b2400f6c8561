"""A real Ray cluster of two one-core nodes on loopback, deployed from workers/serve.yaml.

Ray is imported only in the child process, whose environment keeps it from calling out.
"""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from tests.support.gateway import environment
from tests.support.programs import skip_unless_ci
from tests.support.servers import free_port, wait_for
from unhaze_workers.replicas.private import private_environment

ROOT = Path(__file__).parents[2]
TOKEN = "a-token-for-the-test-cluster"


def require_ray():
    if not find_spec("ray"):
        skip_unless_ci("Ray is not installed")


class Cluster:
    """`with Cluster(**settings) as cluster:`, with the replicas' settings as for `Gateway`."""

    def __init__(self, **settings):
        require_ray()
        self._home, port = tempfile.TemporaryDirectory(prefix="uh"), free_port()
        self.url = f"http://127.0.0.1:{port}"
        ours = environment(ray_token=TOKEN, **settings)
        private = private_environment(Path(self._home.name))
        changed = {name: value for name, value in private.items() if os.environ.get(name) != value}
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, str(port)],
            env=ours | changed | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])},
            cwd=self._home.name,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def ask(self, command, *arguments):
        """Calls a method of `_Inside`."""
        print(json.dumps([command, *arguments]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def replicas(self, application="unhaze"):
        """The process ids of those that are running, by node."""
        return self.ask("replicas", application)

    def spoil(self, pid):
        """Makes the network of the fragile replica with this process id drift."""
        Path(self._home.name, f"spoil-{pid}").touch()

    def __enter__(self):
        try:
            wait_for(self.replicas, 180, 0.2)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=30)
        self._process.kill()
        self._home.cleanup()


class _Inside:
    def __init__(self, port):
        import ray
        import yaml
        from ray import serve
        from ray.cluster_utils import Cluster
        from ray.serve.context import _get_global_client
        from ray.serve.schema import ServeDeploySchema

        self.cluster = Cluster(True, head_node_args={"num_cpus": 1, "include_dashboard": False})
        self.second = self.cluster.add_node(num_cpus=1)
        ray.init(self.cluster.address)
        config = yaml.safe_load((ROOT / "workers/serve.yaml").read_text())
        # Two nodes on one machine cannot both have the port, and a test cannot wait five minutes.
        config |= {"proxy_location": "HeadOnly", "http_options": {"host": "127.0.0.1", "port": port}}
        quick = {"metrics_interval_s": 0.5, "look_back_period_s": 2, "upscale_delay_s": 0}
        scaling = config["applications"][0]["deployments"][0]["autoscaling_config"]
        scaling |= quick | {"max_replicas": 2, "downscale_delay_s": 3}
        serve.start(config["proxy_location"], config["http_options"])
        self.client = _get_global_client()
        self.client.deploy_apps(ServeDeploySchema.model_validate(config))

    def replicas(self, application):
        deployments = self.client.get_serve_details()["applications"][application]["deployments"]
        replicas = [replica for deployment in deployments.values() for replica in deployment["replicas"]]
        return {
            "second" if replica["node_id"] == self.second.node_id else "head": replica["pid"]
            for replica in replicas
            if replica["state"] == "RUNNING"
        }

    def remove_second_node(self):
        self.cluster.remove_node(self.second, allow_graceful=False)

    def deploy_fragile(self, folder):
        """At /fragile: one replica that takes one call and queues one, and that poison.jpg kills."""
        from ray import serve

        from unhaze_workers.replicas.deployment import DEPLOYMENT, Replica

        class Fragile(Replica):
            def __init__(self):
                from tests.support.cluster import make_fragile

                make_fragile()
                super().__init__(storage=folder)

        small = {"max_ongoing_requests": 1, "max_queued_requests": 1, "ray_actor_options": {"num_cpus": 0}}
        deployment = DEPLOYMENT.options(
            Fragile, autoscaling_config={"max_replicas": 1}, health_check_period_s=1, **small
        )
        serve.run(deployment.bind(), name="fragile", route_prefix="/fragile")


def make_fragile():
    from tests.support import crashing
    from unhaze.models.onnx_runtime import OnnxRuntime
    from unhaze_workers import isolation

    def run(self, thumbnails, real=OnnxRuntime.run):
        spoilt = (Path.home() / f"spoil-{os.getpid()}").exists()
        return {name: output + spoilt for name, output in real(self, thumbnails).items()}

    OnnxRuntime.run, isolation.CHILD_MODULE = run, crashing.__name__
    crashing.poison()


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    inside = _Inside(int(sys.argv[1]))  # it shuts Ray down at exit
    for line in sys.stdin:
        command, *arguments = json.loads(line)
        print(json.dumps(getattr(inside, command)(*arguments)), file=replies, flush=True)

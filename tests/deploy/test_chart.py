import pytest
import yaml

from tests.deploy.chart import CHART, ROOT, HelmError, choices, helm, pod_templates, render
from unhaze_api.settings import Settings

SHARED = {"database.existingSecret": "database", "storage.url": "s3://unhaze/gateway"}


@pytest.fixture(scope="module")
def everything():
    return render("gpu")


def variables(objects, component):
    return {entry["name"]: entry.get("value") for entry in first_container(objects, component).get("env", [])}


def first_container(objects, component):
    return pod_templates(objects)[component]["spec"]["containers"][0]


@pytest.mark.parametrize("example", ["cpu", "gpu"])
def test_the_examples_pass_the_linter(example):
    assert "0 chart(s) failed" in helm("lint", "--strict", CHART, *choices(example)).stdout


@pytest.mark.parametrize(
    ("example", "values", "blamed"),
    [
        ("cpu", {"auth.existingSecret": ""}, "auth.existingSecret"),
        ("cpu", {"gateway.replicas": 2, "storage.url": "s3://a/b"}, "database.existingSecret"),
        ("cpu", {"gateway.replicas": 2, "database.existingSecret": "a"}, "storage.url"),
        ("cpu", {"gateway.autoscaling.enabled": True}, "database.existingSecret"),
        ("cpu", {"workers.enabled": True, "workers.existingSecret": "a"}, "storage.url"),
        ("cpu", {"storage.url": "/mnt/jobs"}, "storage.url"),
        ("cpu", {"webhooks.hosts": ["hooks.example.com"]}, "webhooks.existingSecret"),
        ("cpu", {"settings.UNHAZE_DATABASE_URL": "sqlite:///tmp/jobs"}, "UNHAZE_DATABASE_URL"),
        ("cpu", {"gateway.replica": 1}, "replica"),
        ("gpu", {"workers.existingSecret": ""}, "workers.existingSecret"),
        ("gpu", {"gateway.tlsSecret": "a"}, "monitoring.tlsConfig"),
        ("gpu", {"workers.minPods": 9}, "workers.minPods"),
        ("gpu", {"models.source": ""}, "models.source"),
        ("gpu", {"models.trust": ""}, "models.trust"),
        ("gpu", {"models.trust": "PUBLIC KEY and PRIVATE KEY"}, "models.trust"),
        ("gpu", {"ingress.tlsSecret": ""}, "ingress"),
        ("gpu", {"settings.UNHAZE_PROVIDER": "cuda"}, "UNHAZE_PROVIDER"),
    ],
)
def test_an_unsafe_mix_is_refused_by_name(example, values, blamed):
    with pytest.raises(HelmError, match=blamed):
        render(example, values)


def test_every_setting_of_the_chart_is_one_of_the_gateway(everything):
    schema = yaml.safe_load((CHART / "values.schema.json").read_text())
    names = {*schema["properties"]["settings"]["properties"], *variables(everything, "gateway")}
    assert {name for name in names if name.startswith("UNHAZE_")} <= {
        f"UNHAZE_{name.upper()}" for name in Settings.model_fields
    }


def test_large_numbers_and_lists_reach_the_gateway_as_written(tmp_path):
    # Helm reads a file's numbers as floats.
    (tmp_path / "more.yaml").write_text(
        "settings: {UNHAZE_MAX_BYTES: 2147483648, UNHAZE_KEEP_DAYS: 0.5}\n"
        "auth: {prefixes: {a: [s3://x/1, s3://x/2], b: ['s3://y/# z']}}"
    )
    options = [*choices("cpu"), f"--values={tmp_path / 'more.yaml'}", "--show-only=templates/gateway.yaml"]
    found = yaml.safe_load_all(helm("template", "unhaze", CHART, *options).stdout)
    given = variables({(each["kind"], ""): each for each in found}, "gateway")
    assert given["UNHAZE_MAX_BYTES"] == "2147483648"
    assert given["UNHAZE_KEEP_DAYS"] == "0.5"
    assert given["UNHAZE_S3_PREFIXES"] == "a:s3://x/1,a:s3://x/2,b:s3://y/# z"


@pytest.mark.parametrize("values", [{}, *({name: value} for name, value in SHARED.items())])
def test_a_gateway_with_jobs_on_a_volume_never_overlaps_its_successor(values):
    objects = render("cpu", values)
    assert objects["Deployment", "unhaze-gateway"]["spec"]["strategy"] == {"type": "Recreate"}
    claim = objects["PersistentVolumeClaim", "unhaze"]
    assert claim["metadata"]["annotations"] == {"helm.sh/resource-policy": "keep"}


def test_every_container_is_read_only_and_gets_no_service_variables(everything):
    templates = pod_templates(everything)
    assert templates.keys() == {"gateway", "migrate", "ray-head", "workers", "triton"}
    for template in templates.values():
        spec = template["spec"]
        assert spec["enableServiceLinks"] is False
        for container in spec["containers"] + spec.get("initContainers", []):
            assert container["securityContext"]["readOnlyRootFilesystem"]


def test_only_gateways_hold_the_keys_and_the_database(everything):
    assert not any("valueFrom" in entry for entry in first_container(everything, "ray-head")["env"])
    for component in "workers", "triton":
        assert not variables(everything, component).keys() & {"UNHAZE_API_KEYS", "UNHAZE_DATABASE_URL"}


def test_replicas_are_kept_to_the_locations_that_gateways_may_name():
    objects = render("gpu", {"auth.prefixes": {"survey": ["s3://flights/survey"]}})
    for name in "UNHAZE_STORAGE", "UNHAZE_S3_PREFIXES":
        assert variables(objects, "workers")[name] == variables(objects, "gateway")[name]


def test_a_quota_and_a_reserve_of_nothing_reach_the_gateway():
    values = {"settings.UNHAZE_QUOTA_BYTES": 10**12, "settings.UNHAZE_RESERVE_BYTES": 0}
    given = variables(render("cpu", values), "gateway")
    assert (given["UNHAZE_QUOTA_BYTES"], given["UNHAZE_RESERVE_BYTES"]) == ("1000000000000", "0")


def test_with_a_certificate_the_probes_and_prometheus_use_tls_too():
    trust = {"serverName": "unhaze.example.com"}
    objects = render("gpu", {"gateway.tlsSecret": "ours", "monitoring.tlsConfig": trust})
    container, given = first_container(objects, "gateway"), variables(objects, "gateway")
    [volume] = [each for each in pod_templates(objects)["gateway"]["spec"]["volumes"] if "secret" in each]
    [folder] = [each["mountPath"] for each in container["volumeMounts"] if each["name"] == volume["name"]]
    assert volume["secret"] == {"secretName": "ours", "defaultMode": 0o440}
    assert (given["UNHAZE_TLS_CERT"], given["UNHAZE_TLS_KEY"]) == (f"{folder}/tls.crt", f"{folder}/tls.key")
    assert {container[key]["httpGet"]["scheme"] for key in container if key.endswith("Probe")} == {"HTTPS"}
    [endpoint] = objects["ServiceMonitor", "unhaze"]["spec"]["endpoints"]
    assert (endpoint["scheme"], endpoint["tlsConfig"]) == ("https", trust)


def selects(selector, labels):
    among = (labels.get(term["key"]) in term["values"] for term in selector.get("matchExpressions", []))
    return selector.get("matchLabels", {}).items() <= labels.items() and all(among)


def may_connect(objects, namespace, labels, component, port):
    """Kubernetes' rules for ingress, from a pod with these labels to one of ours."""

    def is_caller(peer):
        there = peer.get("namespaceSelector", {"matchLabels": {"kubernetes.io/metadata.name": "survey"}})
        return selects(there, {"kubernetes.io/metadata.name": namespace}) and selects(
            peer.get("podSelector", {}), labels
        )

    ours = pod_templates(objects)[component]["metadata"]["labels"]
    policies = [found["spec"] for (kind, _), found in objects.items() if kind == "NetworkPolicy"]
    policies = [policy for policy in policies if selects(policy["podSelector"], ours)]
    return not policies or any(
        {"port": port} in rule.get("ports", [{"port": port}]) and any(map(is_caller, rule["from"]))
        for policy in policies
        for rule in policy["ingress"]
    )


def test_ray_and_triton_admit_only_those_who_need_them(everything):
    ours = {name: template["metadata"]["labels"] for name, template in pod_templates(everything).items()}
    callers = {name: ("survey", labels) for name, labels in ours.items()} | {
        "another release": ("survey", ours["gateway"] | {"app.kubernetes.io/instance": "other"}),
        "another namespace": ("farm", ours["gateway"]),
        "prometheus": ("monitoring", {}),
        "kuberay": ("kuberay-system", {"app.kubernetes.io/component": "kuberay-operator"}),
    }
    ray = {"ray-head", "workers"}
    for (component, port), expected in {
        ("workers", 8000): ray | {"gateway", "kuberay"},
        ("workers", 8080): ray | {"prometheus"},
        ("ray-head", 6379): ray,
        ("ray-head", 8265): ray | {"kuberay"},
        ("triton", 8000): set(),
        ("triton", 8001): {"gateway", "workers"},
        ("triton", 8002): {"prometheus"},
        ("gateway", 8000): set(callers),
    }.items():
        admitted = {name for name, who in callers.items() if may_connect(everything, *who, component, port)}
        assert admitted == expected, (component, port)


def test_gateways_can_be_closed_to_all_but_some_peers_and_prometheus():
    edge = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "ingress"}}}
    objects = render("gpu", {"networkPolicy.gatewayFrom": [edge]})
    places = ["ingress", "monitoring", "survey"]
    assert [may_connect(objects, place, {}, "gateway", 8000) for place in places] == [True, True, False]


def test_ray_gets_the_configuration_and_version_that_are_tested_elsewhere():
    spec = render("gpu", {"workers.cores": 1, "workers.maxPods": 16})["RayService", "unhaze-ray"]["spec"]
    expected = yaml.safe_load((ROOT / "workers/serve.yaml").read_text())
    del expected["applications"][0]["runtime_env"]
    assert yaml.safe_load(spec["serveConfigV2"]) == expected
    assert f"ray=={spec['rayClusterConfig']['rayVersion']}" in (ROOT / "constraints.txt").read_text().split()


def test_the_chart_installs_this_release():
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert f'\nversion = "{version}"\n' in (ROOT / "pyproject.toml").read_text()


def test_long_release_names_stay_apart_and_within_kuberays_limit():
    names = [
        name for last in "ab" for kind, name in render("gpu", release="x" * 52 + last) if kind == "RayService"
    ]
    assert len(set(names)) == 2
    assert max(map(len, names)) <= 47


def test_a_releases_alerts_watch_that_release_alone():
    [group] = render("gpu", release="farm")["PrometheusRule", "farm-unhaze"]["spec"]["groups"]
    for rule in group["rules"]:
        assert rule["expr"].count("{") == rule["expr"].count('{job="farm-unhaze", namespace="survey"') > 0
    assert any('provider!="triton"' in rule["expr"] for rule in group["rules"])

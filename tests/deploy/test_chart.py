import json
import subprocess
import tarfile
from contextlib import nullcontext
from importlib.metadata import version

import msgspec
import pytest
import yaml

from scripts import manifests
from tests.docs.manual import PAGES, blocks
from tests.support.programs import ROOT, need
from wattledger.config import Config, load_config
from wattledger.endpoint import Endpoint
from wattledger.errors import UserError
from wattledger.grid import site_factor

pytestmark = pytest.mark.slow  # Helm comes with the test beds

CHART = ROOT / "deploy/helm/wattledger"
SITE = "--set=image.repository=localhost/wattledger,config.grid.zone=DE,config.prometheus.url=http://p:9090"
NEEDED = f"{SITE},web.passwordSecret=passwords"
MONITORING = "--set=monitoring.podMonitor=true,monitoring.rules=true,monitoring.dashboards=true"


def helm(*arguments, values=""):
    command = [need("helm"), "template", "wattledger", CHART, "--values=-", *arguments]
    return subprocess.run(command, input=values, capture_output=True, text=True)


def render(*arguments, values=""):
    """Objects by kind and name."""
    result = helm(NEEDED, *arguments, values=values)
    assert result.returncode == 0, result.stderr
    objects = {}
    for document in filter(None, yaml.safe_load_all(result.stdout)):
        objects.setdefault(document["kind"], {})[document["metadata"]["name"]] = document
    return objects


def pod(workload):
    spec = workload["spec"]["template"]["spec"]
    return spec, spec["containers"][0]


def loaded(objects, program, directory):
    (directory / "config.yml").write_text(objects["ConfigMap"][f"wattledger-{program}"]["data"]["config.yml"])
    return load_config(directory / "config.yml")


def test_the_plain_manifests_are_those_of_the_chart():
    need("helm")
    for path, text in manifests.files().items():
        assert path.read_text() == text, "run `python -m scripts.manifests`"


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("", "set config.grid.zone"),
        ("config: {grid: {intensity: 400}}", "set config.grid.zone"),
        ("config: {grid: {zone: NO}}", "put it in quotes"),
        ("config: {grid: {zone: DE}}", "set config.prometheus.url"),
        ("config: {grid: {zone: DE}, prometheus: {url: []}}", "set config.prometheus.url"),
        ("config: {grid: {zone: DE}, prometheus: {url: p}}\nweb: {scheme: https}", "needs web.secretName"),
        ("config: {grid: {zone: DE}}\nmonitoring: {podmonitor: true}", "podmonitor"),
        ("grid: {zone: DE}", "grid"),
        ("collector: {service: null}", "--reset-then-reuse-values"),
    ],
)
def test_wrong_values_are_refused_with_the_cause(values, message):
    result = helm("--set=image.repository=localhost/wattledger", values=values)
    assert result.returncode and message in result.stderr


def test_a_cluster_with_no_collector_needs_no_prometheus_address():
    objects = render("--set=collector.enabled=false,config.prometheus.url=")
    assert not objects.keys() & {"Deployment", "Service", "PersistentVolumeClaim"}


@pytest.mark.parametrize(
    "url",
    ["postgresql://me:secret@db/x", "postgresql://me:a/secret@db/x", "postgresql://db/x?password=secret"],
)
def test_a_databases_password_is_kept_out_of_the_config(url):
    result = helm(NEEDED, values=json.dumps({"config": {"ledger": {"url": url}}}))
    assert result.returncode and "collector.ledgerSecret.name" in result.stderr
    assert "secret@" not in result.stderr
    render("--set=config.ledger.url=postgresql://me@db:5432/ledger")


@pytest.mark.parametrize(
    ("key", "url"), [("on_job_end", "https://hook/?token=hush"), ("on_budget", "https://me:hush@hook/")]
)
def test_a_webhooks_secret_is_kept_out_of_the_config(key, url):
    plain = [{"webhook_file": "/etc/wattledger-secrets/hook"}, {"webhook": "https://hook/jobs"}]
    result = helm(NEEDED, values=json.dumps({"config": {key: [*plain, {"webhook": url}]}}))
    assert result.returncode and "webhook_file" in result.stderr and "hush" not in result.stderr
    render(values=json.dumps({"config": {key: plain}}))


def test_there_is_no_default_image():
    assert "no image is published" in helm("--set=config.grid.zone=world").stderr


def test_the_config_arrives_as_written(tmp_path):
    values = "config: {max_jobs: 100000, pue: 1.2, cluster: 'a: {{ b }}', grid: {cloud_region: gcp/us-east1}}"
    objects = render("--set-string=config.grid.zone=NO", values=values)
    config = loaded(objects, "collector", tmp_path)
    assert (config.max_jobs, config.pue, config.cluster, config.grid.zone) == (
        100000,
        1.2,
        "a: {{ b }}",
        "NO",
    )


def test_numbers_and_booleans_become_text_where_kubernetes_wants_it():
    given, texts = {"big": 20270102, "on": True}, {"big": "20270102", "on": "true"}
    values = {
        "image": {"tag": 20270102},
        "node": dict.fromkeys(["env", "podAnnotations", "nodeSelector"], given),
        "collector": dict.fromkeys(["env", "serviceAccountAnnotations", "nodeSelector"], given),
        "monitoring": dict.fromkeys(["labels", "dashboardLabels"], given),
    }
    objects = render(MONITORING, values=json.dumps(values))
    maps = [
        objects["DaemonSet"]["wattledger-node"]["spec"]["template"]["metadata"]["annotations"],
        objects["ServiceAccount"]["wattledger-collector"]["metadata"]["annotations"],
        objects["PodMonitor"]["wattledger"]["metadata"]["labels"],
        next(iter(objects["PrometheusRule"].values()))["metadata"]["labels"],
        objects["ConfigMap"]["wattledger-dashboard-jobs"]["metadata"]["labels"],
    ]
    for spec, container in map(pod, (objects["DaemonSet"] | objects["Deployment"]).values()):
        assert container["image"] == "localhost/wattledger:20270102"
        maps += [spec["nodeSelector"], {entry["name"]: entry.get("value") for entry in container["env"]}]
    assert [{key: found[key] for key in texts} for found in maps] == [texts] * 9


def test_a_sites_own_relabelling_comes_after_the_one_that_names_the_job():
    values = "monitoring: {endpoint: {relabelings: [{targetLabel: site, replacement: lab}]}}"
    [endpoint] = render(MONITORING, values=values)["PodMonitor"]["wattledger"]["spec"]["podMetricsEndpoints"]
    assert [step["targetLabel"] for step in endpoint["relabelings"]] == ["job", "site"]


@pytest.mark.parametrize("platform", sorted(path.name for path in CHART.glob("values*.yaml")))
def test_only_gpu_nodes_that_need_it_have_privileges_and_no_pod_takes_a_gpu(platform):
    objects = render(f"--values={CHART / platform}")
    for name, workload in (objects["DaemonSet"] | objects["Deployment"]).items():
        spec, container = pod(workload)
        security = container["securityContext"]
        if (platform, name) == ("values-hardened-toolkit.yaml", "wattledger-gpu-node"):
            assert security["capabilities"] == {"drop": ["ALL"], "add": ["SYS_ADMIN"]}
        elif (platform, name) != ("values-gke.yaml", "wattledger-gpu-node"):
            assert security["capabilities"] == {"drop": ["ALL"]} and "privileged" not in security
        assert security["readOnlyRootFilesystem"]
        writable = [mount["name"] for mount in container["volumeMounts"] if not mount.get("readOnly")]
        assert writable == (["state", "tmp"] if name == "wattledger-collector" else ["state"])
        assert container["resources"]["limits"].keys() == {"cpu", "memory"}
        needs_runtime = (platform, name) == ("values-gpu-operator.yaml", "wattledger-gpu-node")
        assert spec.get("runtimeClassName") == ("nvidia" if needs_runtime else None)


@pytest.mark.parametrize(
    "config",
    [
        {},
        {
            "timezone": "Asia/Tokyo",
            "collector": {"url": "https://watts.example/"},
            "pages": {"grafana_url": "https://grafana.example"},
        },
    ],
)
def test_kube_prometheus_stack_gets_every_rule_and_dashboard_as_export_writes_them(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    subprocess.run(["wattledger", "export", tmp_path, f"--config.file={tmp_path}/config.json"], check=True)
    objects = render(
        MONITORING, "--set=monitoring.labels.release=ours", f"--set-json=config={json.dumps(config)}"
    )
    rules = [yaml.safe_load(path.read_text()) for path in sorted(tmp_path.glob("alerts/*.rules.yml"))]
    assert rules and [rule["spec"] for _, rule in sorted(objects["PrometheusRule"].items())] == rules
    shown = {
        name: json.loads(text)
        for config_map in objects["ConfigMap"].values()
        if config_map["metadata"]["labels"].get("grafana_dashboard") == "1"
        for name, text in config_map["data"].items()
    }
    dashboards = {
        f"wattledger-{p.name}": json.loads(p.read_text()) for p in tmp_path.glob("dashboards/*.json")
    }
    assert dashboards and shown == dashboards
    for picked_up in (*objects["PrometheusRule"].values(), objects["PodMonitor"]["wattledger"]):
        assert picked_up["metadata"]["labels"]["release"] == "ours"
    monitor = objects["PodMonitor"]["wattledger"]["spec"]
    for workload in (objects["DaemonSet"] | objects["Deployment"]).values():
        labels = workload["spec"]["template"]["metadata"]["labels"]
        assert monitor["selector"]["matchLabels"].items() <= labels.items()
        assert monitor["podMetricsEndpoints"][0]["port"] == pod(workload)[1]["ports"][0]["name"]


def test_a_packaged_chart_holds_only_rules_and_dashboards_and_our_version(tmp_path):
    subprocess.run([need("helm"), "package", CHART, "--destination", tmp_path], check=True)
    ours = version("wattledger")
    with tarfile.open(tmp_path / f"wattledger-{ours}.tgz") as archive:
        linked = {name.partition("/files/")[2] for name in archive.getnames() if "/files/" in name}
        assert yaml.safe_load(archive.extractfile("wattledger/Chart.yaml"))["appVersion"] == ours
    wanted = [*ROOT.glob("alerts/*.rules.yml"), *ROOT.glob("dashboards/*.json")]
    assert linked == {"names.json", *(str(path.relative_to(ROOT)) for path in wanted)}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("web.auth=", "choose who may read"),
        ("monitoring.podMonitor=true", "wattledger passwords"),
        ("web.auth=password", "wattledger passwords"),
        ("web.passwordSecret=a,web.secretName=b", "go with neither"),
        ("web.passwordSecret=a,config.access.scrapers={other}", "must list prometheus"),
        ("web.secretName=tls,collector.ingress.host=watts.example", "would show the ledger"),
        ("web.allowFrom[0].ipBlock.cidr=10.0.0.0/8,collector.service.type=NodePort", "would show the ledger"),
        ("web.auth=none,collector.postgresql.host=db,collector.ledgerSecret.name=a", "only one of"),
        ("web.auth=none,monitoring.disabledAlerts={WattledgerMisspelt}", "disabledAlerts"),
        ("web.auth=none,image.digest=abc", "digest"),
    ],
)
def test_unsafe_or_unclear_choices_are_refused(flags, message):
    result = helm(SITE, f"--set={flags}")
    assert result.returncode and message in result.stderr


@pytest.mark.parametrize(
    ("config", "where"),
    [
        ("{budget: []}", "budget"),
        ("{pue: 0.5}", "pue"),
        ("{pue: '1,2'}", "pue"),
        ("{max_jobs: many}", "max_jobs"),
        ("{grid: {provider: watttime}}", "provider"),
        ("{departments: sacct}", "departments"),
        ("{budgets: [{period: month}]}", "limit"),
        ("{budgets: [{period: month, limit: 1 t, team: 007}]}", "team"),
        ("{budgets: [{period: month, limit: 1 t, team: }]}", "team"),
        ("{jobs: {drop_labels: [uid]}}", "drop_labels"),
    ],
)
def test_a_bad_config_is_refused_when_rendering(config, where):
    result = helm(NEEDED, values=f"config: {config}")
    assert result.returncode and "schema" in result.stderr and where in result.stderr


@pytest.mark.parametrize(
    ("config", "is_good"),
    [
        ({"grid": {"zone": "Germany"}}, False),
        ({"grid": {"zone": "us_cal_ciso"}}, True),
        ({"grid": {"zone": "uk"}}, True),
        ({"grid": {"cloud_region": "gcp/europe-west99"}}, False),
        ({"grid": {"cloud_region": "GCP/europe-west1-b"}}, True),
        ({"grid": {"cloud_region": "azure/West Europe"}}, True),
        ({"timezone": "Europe/Berln"}, False),
        ({"timezone": "UTC"}, True),
        ({"budgets": [{"period": "month", "limit": "lots"}]}, False),
        ({"budgets": [{"period": "month", "limit": "500"}]}, False),
        ({"budgets": [{"period": "fortnight", "limit": "1 t"}]}, False),
        (
            {"budgets": [{"period": "Monthly", "limit": "€5"}], "price": {"per_kwh": 1, "currency": "EUR"}},
            True,
        ),
        ({"prometheus": {"url": ["http://a", "http://me:hush@b"]}}, False),
        ({"collector": {"url": "https://me:hush@b"}}, False),
        ({"prometheus": {"url": "http://p:9090", "token_file": "token"}}, False),
        ({"prometheus": {"url": "localhost.example", "token_file": "token"}}, False),
        ({"prometheus": {"url": ["https://p", "127.0.0.1:9090"], "token_file": "token"}}, True),
        ({"meters": {"redfish": {"url": "http://bmc", "credentials_file": "a"}}}, False),
        ({"meters": {"redfish": {"url": "https://bmc", "credentials_file": "a"}}}, True),
    ],
    ids=str,
)
def test_the_chart_and_the_program_agree_on_a_config(config, is_good, tmp_path, monkeypatch):
    (tmp_path / "token").write_text("secret")
    monkeypatch.chdir(tmp_path)
    config = {"grid": {"zone": "DE"}, "prometheus": {"url": "p"}} | config
    result = helm("--set=image.repository=a,web.auth=none", values=json.dumps({"config": config}))
    assert (result.returncode == 0) == is_good and "hush" not in result.stderr, result.stderr
    assert is_good or "validate-config.yaml" in result.stderr
    with nullcontext() if is_good else pytest.raises((UserError, msgspec.ValidationError)):
        site_factor(parsed := msgspec.convert(config, Config))
        for url in parsed.prometheus.urls:
            Endpoint("prometheus", url, parsed.prometheus).close()


def test_the_charts_admin_stays_one_beside_a_sites_own_access(tmp_path):
    objects = render(values="config: {access: {admins: [root], leads: {ada: [physics]}}}")
    access = loaded(objects, "collector", tmp_path).access
    assert (access.admins, access.leads) == (("root", "admin"), {"ada": ("physics",)})


def test_the_schema_takes_every_config_in_the_docs_and_what_set_makes_of_numbers(tmp_path):
    examples = (block for page in PAGES for block in blocks(page, "yaml") if "# values.yaml" not in block)
    configs = [next(yaml.safe_load_all(example)) for example in examples]
    configs = [
        each
        for each in configs
        if isinstance(each, dict) and each.keys() & set(Config.__struct_encode_fields__)
    ]
    assert configs
    for config in configs:
        assert "schema" not in helm(NEEDED, values=json.dumps({"config": config})).stderr, config
    objects = render("--set=config.pue=1.2", values="config: {idle: , departments: slurm}")
    assert loaded(objects, "node", tmp_path).pue == 1.2


FOR_NODES = {
    "cluster": "a",
    "grid": {"intensity": 100, "market_intensity": 0},
    "pue": 1.5,
    "price": {"per_kwh": 0.2},
    "embodied": {"years": 4},
    "idle": {"gpu_watts": 50},
    "meters": {"overhead_watts": 80},
    "jobs": {"drop_labels": ["user"]},
    "max_jobs": 10,
}
FOR_THE_COLLECTOR = {
    "grid": {"provider": "neso"},
    "price": {"file": "prices.csv"},
    "departments": {"science": ["physics"]},
    "timezone": "Asia/Tokyo",
    "budgets": [{"period": "month", "limit": "1 t"}],
    "on_job_end": [{"webhook": "https://hooks.example/secret"}],
    "on_budget": [{"command": ["true"]}],
    "dataflow": {"projects": ["a"]},
    "prometheus": {"tenant": "a"},
    "collector": {"url": "https://watts.example"},
    "ledger": {"keep_jobs": "2y"},
    "pages": {"grafana_url": "https://grafana.example"},
    "access": {"admins": ["ada"]},
}


def test_nodes_get_and_restart_for_their_own_settings_alone(tmp_path):
    assert FOR_NODES.keys() | FOR_THE_COLLECTOR.keys() == set(Config.__struct_encode_fields__)
    plain, nodes, collectors = (
        render(values=json.dumps({"config": config})) for config in ({}, FOR_NODES, FOR_THE_COLLECTOR)
    )
    assert plain["DaemonSet"] == collectors["DaemonSet"] != nodes["DaemonSet"]
    assert plain["Deployment"] != collectors["Deployment"]
    node, collector = (loaded(nodes, program, tmp_path) for program in ("node", "collector"))
    assert all(getattr(node, key) == getattr(collector, key) for key in FOR_NODES)
    assert site_factor(node).grams_per_kwh == 100


def test_rendering_again_changes_nothing_and_no_tool_prunes_the_claim():
    objects = render(MONITORING)
    assert objects == render(MONITORING)
    assert objects["PersistentVolumeClaim"]["wattledger-collector"]["metadata"]["annotations"] == {
        "helm.sh/resource-policy": "keep",
        "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
        "kustomize.toolkit.fluxcd.io/prune": "disabled",
    }
    objects = render("--set=collector.storage.existingClaim=mine")
    state = pod(objects["Deployment"]["wattledger-collector"])[0]["volumes"][0]
    assert "PersistentVolumeClaim" not in objects and state["persistentVolumeClaim"] == {"claimName": "mine"}


def test_pods_take_a_sites_labels_volumes_affinity_and_digest():
    terms = [{"matchExpressions": [{"key": key, "operator": "Exists"}]} for key in "ab"]
    required = "requiredDuringSchedulingIgnoredDuringExecution"
    extras = {
        "podLabels": {"cost-centre": 42, "app.kubernetes.io/name": "not this"},
        "extraVolumes": [{"name": "prices", "configMap": {"name": "prices"}}],
        "extraVolumeMounts": [{"name": "prices", "mountPath": "/prices"}],
        "affinity": {"nodeAffinity": {required: {"nodeSelectorTerms": terms}}},
    }
    digest = "sha256:" + "0" * 64
    values = {"node": extras, "collector": extras, "image": {"digest": digest}, "gpuNodes": {"label": "gpu"}}
    objects = render(values=json.dumps(values))
    conditions = {}
    for name, workload in (objects["DaemonSet"] | objects["Deployment"]).items():
        spec, container = pod(workload)
        labels = workload["spec"]["template"]["metadata"]["labels"]
        assert labels == workload["spec"]["selector"]["matchLabels"] | {"cost-centre": "42"}
        assert extras["extraVolumes"][0] in spec["volumes"]
        assert extras["extraVolumeMounts"][0] in container["volumeMounts"]
        assert container["image"] == f"localhost/wattledger:{version('wattledger')}@{digest}"
        conditions[name] = [
            " ".join(f"{each['key']} {each['operator']}" for each in term["matchExpressions"])
            for term in spec["affinity"]["nodeAffinity"][required]["nodeSelectorTerms"]
        ]
    assert conditions == {
        "wattledger-node": ["a Exists gpu DoesNotExist", "b Exists gpu DoesNotExist"],
        "wattledger-gpu-node": ["a Exists gpu Exists", "b Exists gpu Exists"],
        "wattledger-collector": ["a Exists", "b Exists"],
    }


@pytest.mark.parametrize(
    ("flags", "asking"),
    [
        ([], {"wattledger-node"}),
        (["--set=node.env.NVIDIA_VISIBLE_DEVICES=void"], set()),
        ([f"--values={CHART}/values-gpu-operator.yaml"], {"wattledger-gpu-node"}),
        ([f"--values={CHART}/values-gpu-operator-dra.yaml"], set()),
    ],
)
def test_a_pod_that_asks_for_every_gpu_also_asks_as_bottlerocket_wants(flags, asking):
    def asks_by_mount(spec, container):
        sources = {volume["name"]: volume.get("hostPath", {}).get("path") for volume in spec["volumes"]}
        mounts = {mount["mountPath"]: sources[mount["name"]] for mount in container["volumeMounts"]}
        return mounts.get("/var/run/nvidia-container-devices/all") == "/dev/null"

    assert {name for name, each in render(*flags)["DaemonSet"].items() if asks_by_mount(*pod(each))} == asking


def test_one_alert_can_be_off_and_the_rest_link_to_the_ingress():
    def alerts(objects):
        groups = [group for rule in objects["PrometheusRule"].values() for group in rule["spec"]["groups"]]
        return {rule["alert"]: rule for group in groups for rule in group["rules"] if "alert" in rule}

    objects = render(
        MONITORING,
        "--set=monitoring.disabledAlerts={WattledgerEnergyModelled},monitoring.dashboardFolder.name=Energy",
        "--set=collector.ingress.host=watts.example,collector.ingress.tlsSecretName=tls",
    )
    assert alerts(render(MONITORING)).keys() - alerts(objects).keys() == {"WattledgerEnergyModelled"}
    for alert in alerts(objects).values():
        assert alert["annotations"]["runbook"].startswith("https://watts.example/runbooks#")
    dashboard = objects["ConfigMap"]["wattledger-dashboard-jobs"]
    assert dashboard["metadata"]["annotations"] == {"grafana_folder": "Energy"}

"""install.sh and the units, under a real systemd with no network."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.deploy.ledger import backup_and_restore, inside
from tests.deploy.server import COUNTER, DEVICES, JOBS, LEDGER, approx, booted
from tests.support.machine import drawing
from tests.support.postgres import postgres
from tests.support.programs import ROOT, need, wait_for

UNITS = sorted((ROOT / "deploy/systemd").glob("*.service"))
# Only the second replica ever runs.
REPLICAS = ("http://127.0.0.1:9191", "http://127.0.0.1:9192")
SLURM_CONF = """\
ClusterName=test
SlurmctldHost=node1(127.0.0.1)
SlurmUser=root
StateSaveLocation=/run/slurm
MpiDefault=none
MailProg=/bin/true
NodeName=node1 NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=node1 Default=YES
"""


@pytest.mark.slow
@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.stem)
def test_a_units_exposure_is_under_three(unit):
    check = [need("systemd-analyze"), "security", "--offline=true", "--threshold=29", unit]
    result = subprocess.run(check, capture_output=True, text=True)
    assert result.returncode == 0 and not result.stderr, result.stdout + result.stderr


@pytest.mark.slow
def test_the_scripts_pass_shellcheck():
    scripts = [
        *(ROOT / "deploy").rglob("*.sh"),
        *(ROOT / "deploy/systemd" / name for name in ("open-meters", "read-ipmi")),
        ROOT / "deploy/packages/after-install",
        *(ROOT / "deploy/packages/deb").glob("p*"),
    ]
    subprocess.run([need("shellcheck"), "--external-sources", *scripts], cwd=ROOT, check=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--zone"], "--zone needs a value"),
        (["--zone", "--collector"], "--zone needs a value"),
        (["--region=DE"], "unknown option --region"),
        (["--zone=DE", "--password-file=p", "--no-password"], "not both"),
        (["--zone=DE", "--wheels", "/no such/folder"], "/no such/folder has no wattledger wheel"),
    ],
)
def test_the_install_script_names_a_wrong_option(arguments, message):
    result = subprocess.run([ROOT / "deploy/systemd/install.sh", *arguments], capture_output=True, text=True)
    assert result.returncode == 1 and message in result.stderr


def energy(scraped):
    """The counters of joules, but for those of jobs that have had only the trickle. Others grow with time."""
    return {key: value for key, value in scraped.counters().items() if "joules" in key[0] and value > 1}


@pytest.fixture(scope="module")
def server(checkout, tmp_path_factory):
    with booted(tmp_path_factory.mktemp("systemd"), checkout) as server:
        refusal = server.install()
        assert "--zone world" in refusal and refusal.endswith("1\n")
        assert not server.path("/opt/wattledger").exists()
        replicas = [f"--prometheus-url={url}" for url in REPLICAS]
        flags = "--zone", "NO", "--listen-address", "127.0.0.1:9999", "--collector", *replicas
        assert "at 127.0.0.1:9878, the collector would show" in server.install(*flags)
        output = server.install(*flags, "--no-password")
        assert f"from Prometheus at {' '.join(REPLICAS)}," in output
        assert output.endswith("\n0\n"), output
        yield server


@pytest.mark.root
def test_the_node_keeps_its_counters_across_a_restart(server):
    wait_for(lambda: server.scrape().select(DEVICES, device=server.gpu.uuid))
    before = server.scrape().total(DEVICES)
    server.add_joules(20)
    server.gpu.add_joules(30)
    wait_for(lambda: server.scrape().total(DEVICES) == approx(before + 50))
    counters, pid = energy(server.scrape()), server.show("MainPID")
    server.restart()
    after = server.scrape()
    assert server.show("MainPID") != pid and energy(after) == approx(counters)
    assert {sample.labels["grid_zone"] for sample in after.select(JOBS)} == {"NO"}
    assert {sample.labels["method"] for sample in after.select(DEVICES)} == {"counter"}


@pytest.mark.root
def test_the_hardened_collector_keeps_a_ledger_that_can_be_restored(server, tmp_path):
    with server.scraped(tmp_path):
        server.book(60)
    joules = server.reported_joules()
    backup, restore = backup_and_restore("systemd")
    server.shell(backup)
    server.run("systemctl", "stop", "wattledger-collector")
    server.path(LEDGER).write_text("damaged")
    server.shell(restore)
    assert wait_for(server.reported_joules, every=1) == approx(joules)


@pytest.mark.root
def test_the_hardened_collector_keeps_its_ledger_in_postgresql(server, tmp_path):
    variables = server.path("/etc/wattledger/collector.env")
    usual = variables.read_text()
    with inside(server.bed, postgres(tmp_path)) as database, server.scraped(tmp_path / "prometheus"):
        url, ledger = server.bed.call(database.new_database), "/var/lib/wattledger-collector/ledger.db"
        variables.write_text(f"{usual}WATTLEDGER_LEDGER_URL={url}\n")
        try:
            server.run("systemctl", "stop", "wattledger-collector")
            server.run("/usr/local/bin/wattledger", "import", "ledger", ledger, f"--ledger.url={url}")
            server.run("systemctl", "start", "wattledger-collector")
            server.book(70)
            assert server.scrape(9878).total("wattledger_source_up", source="ledger")
            database.stop()
            wait_for(lambda: not server.scrape(9878).total("wattledger_source_up", source="ledger"))
        finally:
            variables.write_text(usual)
            server.run("systemctl", "restart", "wattledger-collector")


@pytest.mark.root
def test_neither_service_is_root_and_only_the_node_can_read_rapl(server):
    for unit in (unit for unit in UNITS if unit.stem != "wattledger-ipmi"):
        status = server.run("cat", f"/proc/{server.show('MainPID', unit.name)}/status")
        assert re.search(r"Uid:\t[1-9].*CapBnd:\t0+\n.*Seccomp:\t2", status, re.DOTALL)
        assert not server.run("systemd-analyze", "verify", "--recursive-errors=yes", unit.name)
        first = server.show("WatchdogTimestampMonotonic", unit.name)
        wait_for(lambda unit=unit, first=first: server.show("WatchdogTimestampMonotonic", unit.name) != first)
    assert server.run("stat", "--format=%a %U %G", COUNTER) == "440 root wattledger\n"
    assert (
        server.shell("cd /etc/wattledger; stat -c %a node.env collector.env config.yml") == "600\n600\n644\n"
    )
    server.run("systemctl", "reload", "wattledger-collector")
    wait_for(lambda: "reloaded the config" in server.run("journalctl", "--unit=wattledger-collector"))
    server.scrape(9878).lint()


@pytest.mark.root
def test_another_users_command_becomes_a_job(server):
    command = (
        "/usr/local/bin/wattledger",
        "run",
        "--job=by-hand",
        "--",
        "timeout",
        "3",
        "sha1sum",
        "/dev/zero",
    )
    with drawing({server: 100}):
        server.run("runuser", "-u", "nobody", "--", "env", "-C", "/", *command, check=False)
    wait_for(lambda: server.scrape().total(JOBS, job_name="by-hand", user="nobody"))


@pytest.mark.root
def test_the_hardened_node_and_a_budgets_command_reach_slurm_through_munge(server, tmp_path):
    programs = [
        shutil.which(name) for name in ("munged", "mungekey", "slurmctld", "sbatch", "squeue", "scontrol")
    ]
    (plugins,) = Path("/usr/lib").glob("*/slurm-wlm")
    linked = subprocess.run(
        ["ldd", *programs, plugins / "auth_munge.so"], capture_output=True, text=True
    ).stdout
    shutil.copytree(plugins, server.path(plugins))
    for file in {*programs, *re.findall(r"=> (/\S+)", linked)}:
        if not server.path(file).exists():
            shutil.copy(file, server.path(file))
    server.run(
        "mkdir",
        "-p",
        "/etc/slurm",
        "/run/slurm",
        *(f"/{top}/munge" for top in ("etc", "run", "var/log", "var/lib")),
    )
    server.path("/etc/slurm/slurm.conf").write_text(SLURM_CONF)
    server.path("/etc/hosts").write_text("127.0.0.1 localhost node1\n")
    as_root = ("env", "-u", "SLURM_CONF")
    server.run(*as_root, "sh", "-ec", "mungekey --create; munged --force; slurmctld")
    # With no slurmd the job stays pending, so its cgroup is made by hand.
    submit = "sbatch --parsable --job-name=train --account=physics --wrap=true"
    job = server.run(*as_root, "runuser", "-u", "nobody", "--", "sh", "-c", f"cd /; {submit}").strip()
    group = f"/sys/fs/cgroup/system.slice/slurmstepd.scope/job_{job}"
    server.run("mkdir", "-p", group)

    def named():
        server.run("sh", "-c", f"echo $$ >{group}/cgroup.procs; head -c 9M /dev/zero | sha1sum")
        server.add_joules(40)
        return server.scrape().total(JOBS, scheduler="slurm", job_name="train", team="physics", user="nobody")

    wait_for(named, every=0.3)
    config = server.path("/etc/wattledger/config.yml")
    before, told = config.read_text(), server.path(LEDGER).with_name("told")
    script = "python3 -m json.tool >/tmp/event && squeue -ho %j | cat - /tmp/event >$STATE_DIRECTORY/told"
    config.write_text(
        f"{before}\nbudgets: [{{team: physics, period: year, limit: 0.001 Wh}}]\n"
        f"on_budget: [{{command: [sh, -c, '{script}']}}]\n"
    )
    try:
        server.run("systemctl", "reload", "wattledger-collector")
        with server.scraped(tmp_path):
            wait_for(lambda: named() and '"over"' in told.read_text(), 120, 0.5)
        assert told.read_text().startswith("train\n")
    finally:
        config.write_text(before)
        server.run("systemctl", "reload", "wattledger-collector")


@pytest.mark.root
def test_the_node_gets_the_bmcs_power_without_access_to_the_bmc(server):
    assert server.show("ConditionResult", "wattledger-ipmi") == "no"
    tool = server.path("/usr/local/bin/ipmitool")
    tool.write_text('#!/bin/sh\nset -e; read -r watts </dev/ipmi0; echo "Current Power : $watts Watts"\n')
    tool.chmod(0o755)
    server.shell("umask 077; echo 400 >/dev/ipmi0; systemctl start wattledger-ipmi")
    try:
        wait_for(lambda: server.scrape().total(DEVICES, device="platform"))
        status = server.run("cat", f"/proc/{server.show('MainPID', 'wattledger-ipmi')}/status")
        assert re.search(r"CapBnd:\t0+\n.*Seccomp:\t2", status, re.DOTALL)
    finally:
        server.shell("systemctl stop wattledger-ipmi; rm /dev/ipmi0; systemctl restart wattledger-node")


@pytest.mark.root
def test_a_wrong_upgrade_changes_nothing(server):
    before = server.show("MainPID"), server.run("find", "/opt/wattledger", "-maxdepth", "1")
    refusal = server.install("--zone=DE", "--listen-address=:1")
    assert "has zone NO, not DE" in refusal and refusal.endswith("1\n")
    refusal = server.install("--prometheus-url=http://me:secret@127.0.0.1", "--listen-address=:1")
    assert "--prometheus-url: " in refusal and "secret" not in refusal and refusal.endswith("1\n")
    for secret in (
        "ledger: {url: 'postgresql://me:hunter2@db'}",
        "on_budget: [{webhook: 'https://a/?hunter2'}]",
    ):
        (server.bed.work / "given.yml").write_text(f"grid: {{zone: NO}}\n{secret}")
        refusal = server.install("--config=given.yml")
        assert "all users can read" in refusal and "hunter2" not in refusal and refusal.endswith("1\n")
    for password in b"", b"two\nlines", b"space ", b"x" * 73, "utf-16".encode("utf-16"):
        (server.bed.work / "password").write_bytes(password)
        refusal = server.install("--password-file=password")
        assert re.fullmatch(r"install.sh: .*password.*\n1\n", refusal), refusal
    assert (server.show("MainPID"), server.run("find", "/opt/wattledger", "-maxdepth", "1")) == before
    assert "127.0.0.1:9999" in server.path("/etc/wattledger/node.env").read_text()


@pytest.mark.root
def test_a_port_opens_beyond_loopback_only_with_a_password_or_by_choice(server):
    variables = server.path("/etc/wattledger/node.env")
    for flag in "--listen-address=:9999", "--collector-listen-address=[::]:9878":
        refusal = server.install(flag)
        assert "--password-file" in refusal and refusal.endswith("1\n")
    usual = variables.read_text()
    server.path("/etc/wattledger/web.yml").write_text("http_server_config: {http2: false}")
    variables.write_text(f'{usual}WATTLEDGER_WEB_CONFIG_FILE="/etc/wattledger/web.yml"\n')
    assert "anyone who can connect" in server.install("--listen-address=:9999")
    variables.write_text(usual)

    assert server.install("--listen-address=:9999", "--no-password").endswith("\n0\n")
    assert server.status(9999) == 200
    assert server.install() == "Nothing changed.\n0\n"
    # The collector's choice was for loopback.
    assert "the collector would show" in server.install("--collector-listen-address=:9878")
    assert server.install("--listen-address=127.0.0.1:9999").endswith("\n0\n")


@pytest.mark.root
def test_settings_with_which_a_service_cannot_start_are_taken_back(server):
    refusal = server.install("--listen-address=127.0.0.1:9878")
    assert "wattledger-node.service is back as it was" in refusal and refusal.endswith("1\n")
    assert server.status(9999) == 200 and server.reported_joules()


@pytest.mark.root
def test_a_service_that_was_switched_off_stays_off(server):
    server.run("systemctl", "disable", "--now", "wattledger-collector")
    try:
        assert server.install("--listen-address=localhost:9999").endswith("\n0\n")
        assert server.show("ActiveState", "wattledger-collector") == "inactive"
        assert server.show("UnitFileState", "wattledger-collector") == "disabled"
    finally:
        server.run("systemctl", "enable", "--now", "wattledger-collector")


@pytest.mark.root
def test_a_command_that_is_being_measured_outlives_an_upgrade(server):
    """`run` imports more of itself once it finds a process left behind."""
    work = "sleep 900 & touch /run/begun; until [ -e /run/upgraded ]; do sleep 0.1; done"
    unit = ("systemd-run", "--unit=measured", "--remain-after-exit")
    server.run(*unit, "/usr/local/bin/wattledger", "run", "--", "sh", "-c", work)
    wait_for(server.path("/run/begun").exists)
    release = server.path("/opt/wattledger/current").readlink()
    server.run("rm", release / "wheels.id")  # The same wheels then count as a new version.
    assert (output := server.install()).endswith("\n0\n"), output
    assert server.path("/opt/wattledger/current").readlink() != release
    server.path("/run/upgraded").touch()
    wait_for(lambda: server.show("SubState", "measured") != "running")
    assert server.show("Result", "measured") == "success", server.run("journalctl", "--unit=measured")
    server.run("systemctl", "stop", "measured")


@pytest.mark.root
def test_uninstalling_and_installing_again_keeps_the_state_and_the_settings(server):
    config = server.path("/etc/wattledger/config.yml")
    config.write_text(config.read_text() + "pue: 1.3  # ours\n")
    server.add_joules(10)
    wait_for(lambda: server.scrape().total(DEVICES, component="cpu") == approx(server.package.true_uj / 1e6))
    counters = energy(server.scrape())

    server.run("/opt/wattledger/uninstall.sh")
    assert server.show("LoadState") == "not-found" and server.show("ActiveState") == "inactive"
    assert not server.run("find", "/opt", "/usr/local", "/etc/systemd", "/etc/udev", "-name", "*wattledger*")
    assert server.run("stat", "--format=%a %G", COUNTER) == "400 root\n"

    assert server.path(LEDGER).exists()
    for message in "need one collector", "Nothing changed":
        assert (output := server.install("--zone=no")).endswith("\n0\n"), output
        assert message in output
        assert energy(after := server.scrape()) == approx(counters)
        assert after.total("wattledger_pue") == 1.3
    assert len(list(server.path("/opt/wattledger").glob("release.*"))) == 1

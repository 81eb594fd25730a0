"""The .deb, the .rpm and the Ansible role, with real dpkg, rpm and Ansible.

The root tests are the life of one machine, and run in order.
"""

import json
import shlex
import shutil
import subprocess
import sys
import tomllib

import pytest

from tests.beds import BEDS
from tests.deploy.server import COUNTER, DEVICES, LEDGER, approx, booted
from tests.support.programs import ROOT, missing, need, wait_for

VERSION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
FIRST_RELEASE = "26c2eeb"
PASSWORD = "it's-$ecret"
SERVICES = ("wattledger-node", "wattledger-collector")


@pytest.mark.slow
def test_the_workflows_pass_actionlint():
    subprocess.run([need("actionlint"), *(ROOT / ".github/workflows").iterdir()], check=True)


@pytest.fixture(scope="module")
def packages(checkout, tmp_path_factory):
    need("rpmbuild")
    folder = tmp_path_factory.mktemp("packages")
    subprocess.run([checkout / "deploy/packages/build.sh", checkout / "dist/wheels", folder], check=True)
    (deb,), (rpm,) = folder.glob(f"wattledger_{VERSION}_*.deb"), folder.glob(f"wattledger-{VERSION}-*.rpm")
    return deb, rpm


@pytest.fixture(scope="module")
def first_release(checkout, tmp_path_factory):
    """Its source and its wheels, or None in a copy of the repository that has no history."""
    archive = subprocess.run(["git", "archive", FIRST_RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode:
        return None
    folder = tmp_path_factory.mktemp("first-release")
    subprocess.run(["tar", "--extract"], cwd=folder, input=archive.stdout, check=True)
    shutil.copytree(BEDS / "wheels", folder / "dist/wheels", ignore=shutil.ignore_patterns("wattledger-*"))
    build = [sys.executable, "-m", "hatchling", "build", "--target=wheel", "--directory=dist/wheels"]
    subprocess.run(build, cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def server(checkout, packages, first_release, tmp_path_factory):
    """It runs the first release or, without that, today's install.sh. The node's port is open to all."""
    if not (BEDS / "debs").is_dir():
        missing("scripts/setup-testbeds.sh to have run")
    binds = packages[0].parent, (BEDS / "debs").resolve(), *filter(None, [first_release])
    with booted(tmp_path_factory.mktemp("packaged"), checkout, *binds) as server:
        choice = [] if first_release else ["--no-password"]
        succeeds(server.install("--zone=NO", "--collector", *choice, checkout=first_release))
        server.run("rm", "-f", "/opt/wattledger/current/wheels.id")  # Today's then counts as another version.
        server.shell("echo WATTLEDGER_WEB_LISTEN_ADDRESS=:9999 >>/etc/wattledger/node.env")
        server.restart()
        server.add_joules(25)
        wait_for(lambda: server.scrape().total(DEVICES) == approx(25))
        (server.bed.work / "password").write_text(f"{PASSWORD}\r\n")
        yield server


def succeeds(output):
    assert output.endswith("\n0\n"), output
    return output


def pids(server):
    return [server.show("MainPID", unit) for unit in SERVICES]


def installed(server):
    """The program, the units and the settings."""
    return server.shell(
        "ls /opt/wattledger; readlink /opt/wattledger/current;"
        "sha256sum /etc/wattledger/* /etc/systemd/system/wattledger-* /etc/udev/rules.d/*;"
        "ls /etc/systemd/system/multi-user.target.wants"
    )


def assert_only_data_is_left(server):
    assert {server.show("LoadState", unit) for unit in SERVICES} == {"not-found"}
    assert {server.show("ActiveState", unit) for unit in SERVICES} == {"inactive"}
    assert not server.run("find", "/opt", "/usr", "/etc/systemd", "/etc/udev", "-name", "*wattledger*")
    assert server.run("stat", "--format=%a %G", COUNTER) == "400 root\n"
    assert server.path(LEDGER).stat().st_size and server.path("/var/lib/wattledger/node.db").exists()


@pytest.mark.root
def test_the_upgrades_start_from_the_first_release(server, first_release):
    if not first_release:
        pytest.skip(f"the history lacks {FIRST_RELEASE}, so the upgrades start from today's install.sh")
    assert "restate" not in server.shell("wattledger --help") and not server.path(LEDGER).exists()


@pytest.mark.root
def test_a_package_that_refuses_the_settings_leaves_the_old_version_running(server, packages):
    before = installed(server), pids(server)
    output = server.attempt("dpkg", "--install", packages[0])
    assert "at :9999, the node would show" in output and output.endswith("\n1\n"), output
    assert (installed(server), pids(server)) == before


@pytest.mark.root
def test_a_version_that_fails_to_start_is_rolled_back_with_the_state_that_it_converted(server):
    before, had_ledger = installed(server), server.path(LEDGER).exists()
    old = server.path("/opt/wattledger/current").readlink()
    # The new collector starts, and the new node fails only after it has saved its state.
    fault = server.path("/run/systemd/system/wattledger-node.service.d/fault.conf")
    fault.parent.mkdir()
    fault.write_text(f"[Service]\nExecStartPost=/usr/bin/test /opt/wattledger/current -ef {old}\n")
    output = server.attempt("wattledger-setup", "--password-file=password")
    fault.unlink()
    assert "wattledger-node.service did not start" in output and output.endswith("\n1\n"), output
    assert (installed(server), server.path(LEDGER).exists()) == (before, had_ledger)
    for pid in pids(server):
        assert str(old) in server.run("cat", f"/proc/{pid}/cmdline")
    assert server.scrape().total(DEVICES) == approx(25)
    assert not server.run("find", "/var/lib", "-name", "before-upgrade")


@pytest.mark.root
def test_an_upgrade_keeps_the_counters_and_reports_work_with_the_password(server, tmp_path):
    server.add_joules(5)
    flags = "--password-file=password", "--prometheus-url=http://127.0.0.1:9192"
    succeeds(server.attempt("wattledger-setup", *flags))
    assert "Nothing changed" in succeeds(server.attempt("dpkg", "--configure", "--pending"))
    assert (server.status(9999), server.status(9878)) == (401, 401)
    server.password = PASSWORD
    assert server.scrape().total(DEVICES) == approx(30)
    assert not server.run("find", "/var/lib", "/opt", "-name", "before-upgrade")
    with server.scraped(tmp_path):
        server.book(60)
    for user, said in ("wattledger-collector", "\n0\n"), ("nobody", "Use sudo"), ("wattledger", "Use sudo"):
        assert said in server.attempt("runuser", "-u", user, "--", "wattledger", "report", "--period=24h")


@pytest.mark.root
def test_the_password_goes_to_the_collector_alone(server):
    """The node's port asks for the same password, but belongs to another user."""
    output = server.attempt("wattledger", "report", "--collector.url=http://127.0.0.1:9999")
    assert "HTTP 401" in output, output


@pytest.mark.root
def test_with_access_root_is_refused_rather_than_shown_a_scrapers_empty_report(server):
    server.shell("echo 'access: {admins: [ada]}' >>/etc/wattledger/config.yml")
    succeeds(server.attempt("wattledger-setup"))
    assert "HTTP 401" in (output := server.attempt("wattledger", "report")), output


@pytest.mark.root
def test_neither_removing_nor_purging_the_deb_deletes_the_ledger(server):
    server.shell("apt-get --yes remove wattledger")
    assert_only_data_is_left(server)
    assert server.path("/etc/wattledger/config.yml").exists()
    server.shell("cp /etc/wattledger/node.env /etc/wattledger/ours")
    assert "The ledger stays" in server.shell("apt-get --yes purge wattledger")
    assert_only_data_is_left(server)
    assert server.run("ls", "/etc/wattledger") == "ours\n"


@pytest.mark.root
def test_the_rpm_installs_upgrades_and_leaves_the_ledger(server, packages):
    server.shell(f"dpkg --force-unsafe-io --install {(BEDS / 'debs').resolve()}/*.deb")
    # What it needs came from Debian, and so is not in rpm's database.
    rpm = "rpm", "--nodeps", "--upgrade", "--replacepkgs", packages[1]
    assert "(python3." in server.run("rpm", "--query", "--requires", "--package", packages[1])
    assert "no service" in succeeds(server.attempt(*rpm))
    assert VERSION in server.run("/usr/bin/wattledger", "--version")
    succeeds(server.attempt("wattledger-setup", "--zone=NO", "--collector", "--no-password"))
    assert server.reported_joules() == approx(90)
    assert "Nothing changed" in succeeds(server.attempt(*rpm))
    assert server.status(9877) == 200
    server.run("rpm", "--erase", "wattledger")
    assert_only_data_is_left(server)


@pytest.mark.root
def test_the_ansible_role_installs_and_then_changes_nothing(server, checkout, packages, tmp_path):
    ssh = tmp_path / "ssh"  # It runs the command in the bed, which has no sshd.
    ssh.write_text(f'#!/bin/bash\nexec {shlex.join(server.bed.command("sh", "-c"))} "${{@: -1}}"\n')
    ssh.chmod(0o755)
    variables = {
        "ansible_ssh_executable": str(ssh),
        "ansible_ssh_transfer_method": "piped",
        "ansible_pipelining": True,
        "ansible_become": False,
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_remote_tmp": "/run/ansible",
        "wattledger_package": str(packages[0]),
        "wattledger_config": {"grid": {"zone": "NO"}, "pue": 1.3},
        "wattledger_collector": True,
        "wattledger_listen_address": ":9999",
        "wattledger_password": PASSWORD,
    }
    (tmp_path / "hosts.json").write_text(json.dumps({"wattledger": {"hosts": {"node1": variables}}}))

    def play(*flags):
        command = ["unshare", "--net", need("ansible-playbook"), "--inventory=hosts.json", "-vv", *flags]
        env = {"PATH": "/usr/sbin:/usr/bin", "HOME": str(tmp_path), "LC_ALL": "C.UTF-8"}
        options = {"cwd": tmp_path, "env": env, "input": "", "capture_output": True, "text": True}
        done = subprocess.run([*command, checkout / "deploy/ansible/site.yml"], **options)
        assert "ecret" not in done.stdout + done.stderr
        return done.stdout + done.stderr

    assert "failed=0" in (output := play()), output
    assert server.status(9999) == 401 and server.scrape().total("wattledger_pue") == 1.3
    assert server.reported_joules() == approx(90)
    before = pids(server)
    assert "changed=0" in (output := play()) and "failed=0" in output, output
    output = play("--start-at-task=Set up the services", "--extra-vars=wattledger_listen_address=nonsense")
    assert "expected HOST:PORT" in output and "failed=1" in output
    assert pids(server) == before and "ecret" not in server.run("journalctl")

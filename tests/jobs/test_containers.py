import json
import os
import pwd

import pytest

from tests.support.machine import write

ID = "c0ffee12" * 8
LISTED = json.dumps([{"id": "f" * 64, "names": ["other"]}, {"id": ID, "names": ["web"]}])


def test_a_docker_container_has_its_name(node, tmp_path):
    write(tmp_path / "docker/containers" / ID, **{"config.v2.json": '{"ID": "x", "Name": "/web"}'})
    node.add(f"/system.slice/docker-{ID}.scope")
    tracking = node.track(containers={"docker_dir": str(tmp_path / "docker")})
    assert tracking.named()[0].name.job_name == "web"
    assert tracking.health("container").state == "up"


@pytest.mark.parametrize("file", ["containers.json", "volatile-containers.json"])
def test_a_podman_container_has_its_name(node, tmp_path, file):
    write(tmp_path / "storage/overlay-containers", **{"containers.json": "[]"} | {file: LISTED})
    node.add(f"/machine.slice/libpod-{ID}.scope")
    assert node.track(containers={"podman_dir": str(tmp_path / "storage")}).named()[0].name.job_name == "web"


def test_unreadable_names_leave_the_id_and_a_remedy(node, tmp_path):
    node.add(f"/docker/{ID}")
    tracking = node.track(containers={"docker_dir": str(tmp_path / "nowhere")})
    assert tracking.named()[0].name.job_name == ID[:12]
    assert "docker_dir" in tracking.health("container").remedy


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda path: path.write_text(LISTED), "web"),
        (os.mkfifo, ID[:12]),
        (lambda path: path.write_text("[" * 99999), ID[:12]),
    ],
    ids=["plain", "pipe", "nested"],
)
def test_a_rootless_container_is_its_users_whatever_is_in_their_files(
    node, tmp_path, monkeypatch, make, name
):
    uid = os.getuid() or 1000
    file = write(tmp_path / "home/.local/share/containers/storage/overlay-containers") / "containers.json"
    make(file)
    os.chown(file, uid, -1)
    entry = pwd.struct_passwd(("alice", "", uid, uid, "", str(tmp_path / "home"), ""))
    monkeypatch.setattr(pwd, "getpwuid", lambda uid: entry)
    node.add(f"/user.slice/user-{uid}.slice/user@{uid}.service/user.slice/libpod-{ID}.scope")
    tracking = node.track()
    names = {use.name.scheduler: (use.name.job_name, use.name.user) for use in tracking.named(2)}
    assert names["container"] == (name, "alice")
    assert tracking.health("container").state == "up"

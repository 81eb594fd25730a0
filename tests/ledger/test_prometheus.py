import base64
import socket

import pytest

from tests.support.budgeting import recording_server
from tests.support.certificates import issue
from tests.support.programs import free_port
from wattledger.config import load_config
from wattledger.config.servers import BasicAuthConfig, PrometheusConfig
from wattledger.errors import UserError
from wattledger.ledger.prometheus import replicas

ONE = b'{"status":"success","data":{"resultType":"vector","result":[{"metric":{"a":"b"},"value":[5,"1.5"]}]}}'


def ask(url, **settings):
    return replicas(PrometheusConfig(url=url, **settings))[0].values("up", 5)


def test_a_token_is_read_anew_for_each_request_and_sent_with_the_tenant(tmp_path):
    token = tmp_path / "token"
    token.write_bytes(b"\xef\xbb\xbffirst\r\n")
    with recording_server(reply=ONE) as (url, posts):
        [client] = replicas(PrometheusConfig(url=f"{url}/prometheus/", token_file=str(token), tenant="lab"))
        assert client.values("up", 5) == [({"a": "b"}, 1.5)]
        token.write_text("second")
        client.values("up", 5)
    assert [(path, sent["Authorization"], sent["X-Scope-OrgID"]) for path, sent, _ in posts] == [
        ("/prometheus/api/v1/query", "Bearer first", "lab"),
        ("/prometheus/api/v1/query", "Bearer second", "lab"),
    ]


def test_basic_auth_over_tls_with_a_private_authority(tmp_path):
    (tmp_path / "password").write_text("pä ss\n", encoding="utf-8")
    auth = BasicAuthConfig(username="ada", password_file=str(tmp_path / "password"))
    authority, _ = issue(tmp_path, "ca")
    with recording_server(reply=ONE, certificate=issue(tmp_path, "server", "ca")) as (url, posts):
        with pytest.raises(UserError, match="ca_file"):
            ask(url, basic_auth=auth)
        ask(url, basic_auth=auth, ca_file=authority, tenant="lab", tenant_header="THANOS-TENANT")
    ((_, sent, _),) = posts
    assert base64.b64decode(sent["Authorization"].removeprefix("Basic ")).decode() == "ada:pä ss"
    assert sent["THANOS-TENANT"] == "lab"


@pytest.mark.parametrize(
    ("status", "reply", "reason"),
    [
        (401, b"no org id", "refused us .HTTP 401.. Check the credentials in the config's `prometheus`"),
        (200, b"<html>Grafana</html>", "did not answer as Prometheus does"),
        (307, b"", "did not answer as Prometheus does .HTTP 307"),
        (422, b'{"status":"error","error":"too many samples"}', "could not answer.*too many samples"),
    ],
)
def test_a_bad_answer_is_explained_and_no_redirect_is_followed(status, reply, reason):
    with (
        recording_server(status, reply, [("Location", "/elsewhere")]) as (url, posts),
        pytest.raises(UserError, match=reason),
    ):
        ask(url)
    assert len(posts) == 1


def test_no_answer_names_the_flag_and_a_slow_one_the_timeout():
    with pytest.raises(UserError, match=r"Nothing answers at http://127.*--prometheus\.url.*wattledger up"):
        ask(f"127.0.0.1:{free_port()}")
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(UserError, match="timeout_seconds"):
        ask(f"127.0.0.1:{silent.getsockname()[1]}", timeout_seconds=0.2)


def test_no_error_shows_a_secret(tmp_path):
    (tmp_path / "token").write_text("hunter2\nhunter2")
    (tmp_path / "config.yml").write_text("prometheus: {url: 'http://ada:hunter2@127.0.0.1:1'}")
    with pytest.raises(UserError, match="on one line") as bad_token:
        ask(f"127.0.0.1:{free_port()}", token_file=str(tmp_path / "token"))
    with pytest.raises(UserError, match="basic_auth") as bad_url:
        load_config(tmp_path / "config.yml")
    assert "hunter2" not in f"{bad_token.value} {bad_url.value}"

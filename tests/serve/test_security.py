import socket
import ssl
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection

import bcrypt
import pytest
import requests
import yaml

from tests.support.certificates import issue
from tests.support.fake_node import FakeNode
from tests.support.programs import wait_for
from tests.support.prometheus import prometheus
from wattledger.errors import UserError

TLS = {"cert_file": "server.crt", "key_file": "server.key"}
MUTUAL = TLS | {"client_auth_type": "RequireAndVerifyClientCert", "client_ca_file": "ca.crt"}


def hashed(password, cost=4):
    return bcrypt.hashpw(password.encode(), bcrypt.gensalt(cost)).decode()


def status(server, path="/metrics", **options):
    return requests.get(server.url + path, timeout=30, **options).status_code


@pytest.fixture
def ca(tmp_path):
    certificate, _ = issue(tmp_path, "ca")
    issue(tmp_path, "server", "ca")
    return certificate


@pytest.mark.slow
def test_prometheus_scrapes_a_node_only_with_its_password_and_certificate(tmp_path, ca):
    certificate, key = issue(tmp_path, "prometheus", "ca")
    web = {"tls_server_config": MUTUAL, "basic_auth_users": {"prometheus": hashed("sésame")}}
    (tmp_path / "web.yml").write_text(yaml.safe_dump(web))
    node = FakeNode(tmp_path)
    right = {
        "static_configs": [{"targets": [f"127.0.0.1:{node.port}"]}],
        "scheme": "https",
        "tls_config": {"ca_file": ca, "cert_file": certificate, "key_file": key},
        "basic_auth": {"username": "prometheus", "password": "sésame"},
    }
    jobs = {
        "right": {},
        "wrong password": {"basic_auth": {"username": "prometheus", "password": "sesame"}},
        "no certificate": {"tls_config": {"ca_file": ca}},
        "no TLS": {"scheme": "http"},
    }
    config = {
        "global": {"scrape_interval": "2s"},
        "scrape_configs": [right | change | {"job_name": name} for name, change in jobs.items()],
    }
    with node.started(f"--web.config.file={tmp_path}/web.yml"), prometheus(tmp_path / "p", config) as server:
        wait_for(
            lambda: server.query("wattledger_node_info") and server.total("count_over_time(up[5m])") > 12
        )
        assert server.by("job", "max_over_time(up[5m])") == dict.fromkeys(jobs, 0) | {"right": 1}
    assert "sésame" not in node.log.read_text() and "Traceback" not in node.log.read_text()


def test_everything_but_the_probes_needs_a_password(serve):
    server = serve({"basic_auth_users": {"ann": hashed("one"), "007": hashed("t:wo" + "o" * 68)}})
    assert status(server, auth=("ann", "one")) == status(server, auth=("007", "t:wo" + "o" * 99)) == 200
    for path in ("/", "/metrics", "/metrics?/-/ready", "/-/ready/../../metrics", "/nothing"):
        assert status(server, path) == 401
    for wrong in (("ann", "two"), ("007", "one"), ("nobody", "one"), ("ann", ""), ("ann", "one\0")):
        assert status(server, auth=wrong) == 401
    for header in ("Basic", "Basic !", "Basic /w==", "Basic é", "Bearer YW5uOm9uZQ=="):
        assert status(server, headers={"Authorization": header}) == 401
    assert status(server, "/-/ready") == status(server, "/-/healthy") == 200
    assert requests.get(server.url).headers["WWW-Authenticate"].startswith("Basic")


def test_wrong_passwords_get_a_fraction_of_a_core_and_lock_nobody_else_out(serve):
    server = serve({"basic_auth_users": {"ann": hashed("one", cost=8)}})
    began, began_cpu = time.monotonic(), time.process_time()
    bcrypt.checkpw(b"two", server.security.policy().passwords.hashes["ann"].encode())
    hash_seconds = time.process_time() - began_cpu
    with ThreadPoolExecutor(12) as pool:
        guesses = [pool.submit(status, server, auth=("ann", f"guess {n}")) for n in range(36)]
        other_host = HTTPConnection(*server.server_address, source_address=("127.0.0.2", 0))
        other_host.request("GET", "/metrics", headers={"Authorization": "Basic YW5uOm9uZQ=="})
        assert other_host.getresponse().status == 200
    replies = [guess.result() for guess in guesses]
    assert set(replies) == {401, 429}
    assert (replies.count(401) - 1) * hash_seconds < (time.monotonic() - began) / 2


def test_only_the_named_client_certificates_are_let_in(serve, tmp_path, ca):
    server = serve({"tls_server_config": MUTUAL | {"client_allowed_sans": ["prometheus"]}})
    assert status(server, verify=ca, cert=issue(tmp_path, "prometheus", "ca")) == 200
    assert status(server, verify=ca, cert=issue(tmp_path, "laptop", "ca")) == 403
    issue(tmp_path, "other-ca")
    for certificate in (None, issue(tmp_path, "prometheus", "other-ca")):
        with pytest.raises(requests.ConnectionError):
            status(server, verify=ca, cert=certificate)


def test_versions_ciphers_and_headers_are_as_configured(serve, ca):
    def cipher(**tls):
        client = ssl.create_default_context(cafile=ca)
        client.maximum_version = ssl.TLSVersion.TLSv1_2
        address = serve({"tls_server_config": TLS | tls}).server_address
        with client.wrap_socket(socket.create_connection(address), server_hostname="server") as connection:
            return connection.cipher()[0]

    suites = ["TLS_RSA_WITH_RC4_128_SHA", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256"]
    assert cipher(cipher_suites=suites) == "ECDHE-ECDSA-CHACHA20-POLY1305"
    with pytest.raises(OSError):
        cipher(min_version="TLS13")
    server = serve({"http_server_config": {"http2": True, "headers": {"X-Frame-Options": "deny"}}})
    assert requests.get(server.url).headers["X-Frame-Options"] == "deny"


def test_a_renewed_certificate_is_served_without_a_restart(serve, tmp_path, ca):
    server = serve({"tls_server_config": TLS})
    new_ca, _ = issue(tmp_path, "new-ca")
    issue(tmp_path, "new", "new-ca")
    (tmp_path / "new.crt").replace(tmp_path / "server.crt")
    assert status(server, verify=ca) == 200, "the old pair serves until the new one is whole"
    (tmp_path / "new.key").replace(tmp_path / "server.key")
    assert status(server, verify=new_ca) == 200


def test_a_password_can_be_revoked_but_a_broken_file_opens_nothing(serve, tmp_path, caplog):
    server = serve({"basic_auth_users": {"ann": hashed("old")}})
    assert status(server, auth=("ann", "old")) == 200
    (tmp_path / "web.yml").write_text(f"\ufeffbasic_auth_users:\r\n  ann: {hashed('new')}\r\n")
    for broken in (None, "", "basic_auth_users: ["):
        if broken is not None:
            (tmp_path / "web.yml").write_text(broken)
        assert [status(server, auth=auth) for auth in (None, ("ann", "old"), ("ann", "new"))] == [
            401,
            401,
            200,
        ]
    assert caplog.text.count("the old one stays") == 2


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"basic_auth_users": {"ann": "hunter2"}}, "password of ann must be a bcrypt hash"),
        ({"basic_auth_users": {"ann": "$2y$10$" + "z" * 53}}, "password of ann must be a bcrypt hash"),
        ("basic_auth_users:\n  ann:\n", "no user with a password"),
        ("basic_auth_user:\n  ann: hunter2\n", "expected one of: .*basic_auth_users"),
        ({"tls_server_config": TLS | {"key_file": "gone.key"}}, "cannot read .*gone.key: No such file"),
        ({"tls_server_config": TLS | {"key_file": "ca.key"}}, "a key that fits the certificate"),
        ({"tls_server_config": TLS | {"client_ca_file": "ca.crt"}}, "must be given together"),
        ({"tls_server_config": TLS | {"client_allowed_sans": ["a"]}}, "needs client_auth_type"),
        ({"tls_server_config": TLS | {"min_version": "TLS10"}}, "expected one of: TLS12, TLS13"),
        ({"tls_server_config": TLS | {"min_version": "TLS13", "max_version": "TLS12"}}, "above max_version"),
        ({"tls_server_config": TLS | {"cipher_suites": ["RC4"]}}, "must include one of"),
        ({"http_server_config": {"headers": {"X-Frame-Options": "a\nb: c"}}}, "headers"),
    ],
)
def test_a_wrong_web_config_stops_the_start_and_names_the_cause(serve, ca, config, message):
    with pytest.raises(UserError, match=message) as raised:
        serve(config)
    assert "hunter2" not in str(raised.value)

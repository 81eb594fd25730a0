"""A certificate authority for one test."""

import subprocess

from tests.support.programs import need


def issue(directory, name, authority=None):
    """Writes NAME.crt and NAME.key, good for 127.0.0.1 and NAME. Without an `authority`, it is one."""
    certificate, key = directory / f"{name}.crt", directory / f"{name}.key"
    command = [need("openssl"), "req", "-x509", "-noenc", "-days", "2", "-subj", f"/CN={name}"]
    command += ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-out", certificate, "-keyout", key]
    if authority:
        command += ["-CA", directory / f"{authority}.crt", "-CAkey", directory / f"{authority}.key"]
        command += ["-addext", f"subjectAltName=IP:127.0.0.1,DNS:{name}"]
        command += ["-addext", "basicConstraints=CA:FALSE"]
    else:
        command += ["-addext", "keyUsage=critical,keyCertSign"]
    subprocess.run(command, check=True, capture_output=True)
    return str(certificate), str(key)

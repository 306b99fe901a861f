"""The images' health check: `healthcheck.py PORT_VARIABLE DEFAULT_PORT PATH`.

It imports nothing of the project, so that it starts quickly.
"""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPException, HTTPSConnection


def status(port: int, path: str) -> int:
    connection = HTTPConnection("localhost", port, timeout=4)
    if os.environ.get("MAF_TLS_CERT"):
        # The certificate names the service, not loopback, and nothing secret is sent.
        unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
        connection = HTTPSConnection("localhost", port, timeout=4, context=unverified)
    connection.request("GET", path)
    return connection.getresponse().status


if __name__ == "__main__":
    variable, default, path = sys.argv[1:]
    try:
        found = status(int(os.environ.get(variable) or default), path)
    except (HTTPException, OSError) as error:
        sys.exit(f"{path}: {error}")
    sys.exit(0 if found == 200 else f"{path}: HTTP {found}")

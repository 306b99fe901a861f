"""Uploads the files of this folder with requests, httpx and curl."""

import os
import subprocess
from pathlib import Path

import httpx
import requests

url, bearer = f"{os.environ['BASE_URL']}/v1/files", f"Bearer {os.environ['TOKEN']}"
for path in sorted(Path("files").iterdir()):
    for client in (requests, httpx):
        files, headers = {"file": (path.name, path.read_bytes())}, {"Authorization": bearer}
        # The gateway would take an identical write for a retry.
        fields = {"purpose": f"é {client.__name__}"}
        client.post(url, data=fields, files=files, headers=headers).raise_for_status()
    options = ["-H", f"Authorization: {bearer}", "-F", "purpose=é", "-F", f"file=@{path}"]
    subprocess.run(["curl", "--fail-with-body", "-s", *options, url], check=True)

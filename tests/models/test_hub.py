"""`activesearch models` against a hub on loopback."""

import hashlib
import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

COMMIT = "a" * 40
CONFIG = b"{}"
CONFIG_HASH = hashlib.sha1(b"blob 2\0" + CONFIG).hexdigest()


class HubHandler(BaseHTTPRequestHandler):
    """Serves a repository whose only file is config.json."""

    def do_HEAD(self):
        if "/tree/" in self.path:
            entry = {"type": "file", "path": "config.json", "size": len(CONFIG), "oid": CONFIG_HASH}
            body = json.dumps([entry]).encode()
        elif self.path.startswith("/api/"):
            info = {"id": "test/model", "sha": COMMIT, "siblings": [{"rfilename": "config.json"}]}
            body = json.dumps(info).encode()
        else:
            body = CONFIG
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", f'"{CONFIG_HASH}"')
        self.send_header("X-Repo-Commit", COMMIT)
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())


@pytest.fixture
def hub_url():
    with ThreadingHTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_download_succeeds_with_timeouts_too_large_for_epoll(hub_url, export_python, run_command, tmp_path):
    environment = os.environ | {
        "HF_ENDPOINT": hub_url,
        "HF_HOME": str(tmp_path / "cache"),
        "HF_HUB_OFFLINE": "0",
        "HF_HUB_ETAG_TIMEOUT": "1500000000",
        "HF_HUB_DOWNLOAD_TIMEOUT": "1500000000",
    }
    result = run_command(
        "models", "test/model", "--folder", tmp_path, "--python", export_python, env=environment
    )
    assert "test/model has no preprocessor_config.json" in result.stderr

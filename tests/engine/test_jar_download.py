"""Jars come from the repository and through the proxy that the user names, both on loopback."""

import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dkops_assets.engine.jvm.jars import Jar, fetch_jars
from dkops_assets.errors import EngineError

JAR = Jar("org.example", "tiny", "1")
POM = (
    b"<project><modelVersion>4.0.0</modelVersion><groupId>org.example</groupId>"
    b"<artifactId>tiny</artifactId><version>1</version></project>"
)


@contextmanager
def server():
    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            asked.append(f"{self.command} {self.path}")
            body = {"tiny-1.pom": POM, "tiny-1.jar": b"jar"}.get(self.path.rpartition("/")[2], b"")
            self.send_response(200 if body else 404)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_GET = do_HEAD = do_CONNECT = answer

        def log_message(self, *_):
            pass

    asked = []
    with HTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{running.server_port}", asked
        running.shutdown()


def test_a_named_repository_serves_and_the_proxy_is_used(tmp_path, monkeypatch):
    monkeypatch.setenv("DKOPS_CACHE", str(tmp_path))
    with server() as (proxy, through_proxy), server() as (mirror, _):
        for name in ("http_proxy", "HTTP_PROXY", "https_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", f"http://{proxy}")
        assert [
            path.read_bytes() for path in fetch_jars([JAR], None, [f"http://{mirror}/maven"])
        ] == [b"jar"]
        through_proxy.clear()
        with pytest.raises(EngineError, match="cannot be downloaded"):
            fetch_jars([JAR._replace(version="2")])
        assert through_proxy[0].startswith("CONNECT ")

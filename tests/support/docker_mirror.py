"""A package index on loopback that wants a password: as a mirror behind a private CA, or as a proxy."""

import base64
import io
import json
import ssl
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

PASSWORD = "hunter2-of-the-mirror"


def write_wheel(folder, name, version, *, requires=(), tag="py3-none-any", code=""):
    info = f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {requirement}\n" for requirement in requires)
    files = {
        f"{name}.py": code,
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{info}/WHEEL": f"Wheel-Version: 1.0\nGenerator: test\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{name}-{version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for entry, text in files.items():
            wheel.writestr(entry, text)
    return path


class Mirror:
    def __init__(self, folder, *, tls):
        self.folder = folder
        self.pages = {}
        self.served = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler())
        self.url = f"{'https' if tls else 'http'}://farm:{PASSWORD}@127.0.0.1:{self._server.server_port}"
        if tls:
            self._server.socket = self._certify().wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def publish(self, name, version):
        wheel = write_wheel(self.folder, name, version)
        page = f"/simple/{name}/"
        self.pages[page + wheel.name] = wheel.read_bytes()
        self.pages[page] = self.pages.get(page, b"") + f'<a href="{wheel.name}">{wheel.name}</a>'.encode()

    def publish_conda(self, name, platform):
        record = {"name": name, "version": "1", "build": "0", "build_number": 0, "depends": [], "subdir": platform}
        package = io.BytesIO()
        with tarfile.open(fileobj=package, mode="w:bz2") as tar:
            for path, text in {"info/index.json": json.dumps(record), "info/files": name, name: "content"}.items():
                entry = tarfile.TarInfo(path)
                entry.size = len(text)
                tar.addfile(entry, io.BytesIO(text.encode()))
        file = f"{name}-1-0.tar.bz2"
        self.pages[f"/conda/{platform}/{file}"] = package.getvalue()
        self.pages[f"/conda/{platform}/repodata.json"] = json.dumps({"packages": {file: record}}).encode()
        self.pages["/conda/noarch/repodata.json"] = b'{"packages": {}}'

    def _certify(self):
        def make(name, *options):
            key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
            command = ["openssl", "req", "-x509", *key, "-out", f"{name}.pem", "-subj", f"/CN={name}", *options]
            subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

        make("ca")
        extensions = ["-addext", "subjectAltName=IP:127.0.0.1", "-addext", "basicConstraints=CA:FALSE"]
        make("server", "-CA", "ca.pem", "-CAkey", "ca.key", *extensions)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.folder / "server.pem", self.folder / "server.key")
        return context

    def _handler(self):
        mirror, expected = self, "Basic " + base64.b64encode(f"farm:{PASSWORD}".encode()).decode()

        class Handler(BaseHTTPRequestHandler):
            def do_HEAD(self):
                path = urlsplit(self.path).path
                allowed = expected in (self.headers["Authorization"], self.headers["Proxy-Authorization"])
                body = mirror.pages.get(path, b"") if allowed else b""
                self.send_response(200 if body else 404 if allowed else 401)
                self.send_header("Content-Type", "text/html")
                self.send_header("Cache-Control", "no-store")
                self.send_header("Content-Length", str(len(body)))
                self.end_headers()
                return body

            def do_GET(self):
                mirror.served.append(self.path)
                self.wfile.write(self.do_HEAD())

            def log_message(self, *_):
                pass

        return Handler

"""Real wheels, git repositories and an index, behind a login on loopback."""

import base64
import hashlib
import http.server
import subprocess
import zipfile
from dataclasses import dataclass
from pathlib import Path

PASSWORD = "hunter2-t0ken"


def make_wheel(folder, name, version="1.0", requires=(), tag="py3-none-any"):
    folder.mkdir(parents=True, exist_ok=True)
    path, info = folder / f"{name}-{version}-{tag}.whl", f"{name}-{version}.dist-info"
    needs = "".join(f"Requires-Dist: {text}\n" for text in requires)
    with zipfile.ZipFile(path, "w") as wheel:
        wheel.writestr(f"{name}.py", f"VERSION = {version!r}\n")
        wheel.writestr(f"{info}/METADATA", f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}")
        wheel.writestr(f"{info}/WHEEL", f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n")
        wheel.writestr(f"{info}/RECORD", "".join(f"{file},,\n" for file in (*wheel.namelist(), f"{info}/RECORD")))
    return path


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


class WithLogin(http.server.SimpleHTTPRequestHandler):
    def send_head(self):
        if self.headers["Authorization"] == "Basic " + base64.b64encode(f"ci:{PASSWORD}".encode()).decode():
            return super().send_head()
        self.send_response(401)
        self.send_header("WWW-Authenticate", 'Basic realm="private"')
        self.end_headers()
        return None

    def log_message(self, *_):
        pass


class WithToken(http.server.SimpleHTTPRequestHandler):
    """As S3 does, it wants the query that was signed, and for GET alone."""

    query = ""

    def send_head(self):
        if self.command == "GET" and self.path.partition("?")[2] == self.query:
            return super().send_head()
        self.send_error(403)
        return None

    def log_message(self, *_):
        pass


def make_sdist(folder, name):
    path = folder / f"{name}-1.0.zip"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr(f"{name}-1.0/pyproject.toml", f'[project]\nname = "{name}"\nversion = "1.0"\n')
        archive.writestr(f"{name}-1.0/{name}.py", "")
    return path


@dataclass
class PrivateIndex:
    folder: Path
    url: str

    @property
    def with_variable(self):
        return self.url.replace("//", "//ci:${TOKEN}@")

    def publish(self, name, version="1.0", requires=()):
        page = self.folder / "simple" / name.replace("_", "-")
        wheel = make_wheel(page, name, version, requires)
        links = (f'<a href="{path.name}#sha256={sha256(path)}">{path.name}</a>' for path in page.glob("*.whl"))
        (page / "index.html").write_text("\n".join(links))
        return wheel

    def commit(self, name, value):
        """To the main branch of NAME.git, which git can fetch as plain files."""
        work = self.folder / name
        work.mkdir(exist_ok=True)
        (work / "pyproject.toml").write_text(f'[project]\nname = "{name}"\nversion = "1.0"\n')
        (work / f"{name}.py").write_text(f"VALUE = {value!r}\n")
        script = f"""
            git init -qb main --separate-git-dir ../{name}.git && git add . &&
            git -c user.name=test -c user.email=test@localhost commit -qm change &&
            git update-server-info && git rev-parse HEAD"""
        return subprocess.check_output(["sh", "-c", script], cwd=work, text=True).strip()

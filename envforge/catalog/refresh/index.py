"""Reads a package index. Every way in which that fails becomes an ExternalError."""

from __future__ import annotations

import contextlib
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pypi_simple
import remotezip  # type: ignore[import-untyped]
import requests
import urllib3
from pypi_simple import DistributionPackage

from envforge.errors import ExternalError
from envforge.support.text import redact

_SECONDS_OF_SILENCE = 60
_FAILURES = (
    OSError,  # requests' errors among them
    ValueError,  # pypi-simple's: a page that is no index, a digest that does not match
    EOFError,
    pypi_simple.UnsupportedRepoVersionError,
    remotezip.RemoteZipError,
    tarfile.TarError,
    urllib3.exceptions.HTTPError,
    zipfile.BadZipFile,
    zlib.error,
)


class UnusableRelease(Exception):
    """The file arrived whole, but does not hold what a row needs."""


def day_of(file: DistributionPackage) -> str | None:
    return file.upload_time.date().isoformat() if file.upload_time else None


class Session(requests.Session):
    """requests has no default timeout, and lets REQUESTS_CA_BUNDLE override a session's own bundle."""

    def __init__(self, ca_bundle: Path | None) -> None:
        super().__init__()
        self._settings: dict[str, Any] = {"timeout": _SECONDS_OF_SILENCE}
        if ca_bundle:
            self._settings["verify"] = str(ca_bundle)

    def send(self, request: requests.PreparedRequest, **settings: Any) -> requests.Response:
        return super().send(request, **(settings | self._settings))


class Index:
    def __init__(self, url: str | None, session: Session, *, is_bucket: bool = False) -> None:
        """Without a URL it is PyPI. An S3 bucket, as PyTorch's index is, answers 403 for what it lacks."""
        self._is_bucket = is_bucket
        self._client = pypi_simple.PyPISimple(url or pypi_simple.PYPI_SIMPLE_ENDPOINT, session=session)
        self._session = session

    def files(self, project: str, *, yanked_too: bool = False) -> list[DistributionPackage]:
        """A project that the index lacks has none."""
        with _reading(self._client.get_project_url(project)):
            try:
                page = self._client.get_project_page(project)
            except pypi_simple.NoSuchProjectError:
                return []
            except requests.HTTPError as error:
                if self._is_bucket and error.response is not None and error.response.status_code == 403:
                    return []
                raise
        return [file for file in page.packages if yanked_too or not file.is_yanked]

    @contextlib.contextmanager
    def wheel(self, file: DistributionPackage) -> Iterator[zipfile.ZipFile]:
        """Fetches only the directory and the members that are read."""
        # Not every CDN answers a range counted from the end, so the size is asked for first.
        settings = {"support_suffix_range": False, "allow_redirects": True, "headers": {"Accept-Encoding": "identity"}}
        with _reading(file.url), remotezip.RemoteZip(file.url, session=self._session, **settings) as archive:
            yield archive

    @contextlib.contextmanager
    def sdist(self, file: DistributionPackage) -> Iterator[tarfile.TarFile]:
        """Fetches all of it, since a gzip stream cannot be read in parts."""
        with _reading(file.url), tempfile.TemporaryDirectory(prefix="envforge-") as folder:
            path = Path(folder, "sdist.tar.gz")
            self._client.download_package(file, path)
            with tarfile.open(path) as archive:
                yield archive


@contextlib.contextmanager
def _reading(url: str) -> Iterator[None]:
    try:
        yield
    except remotezip.RangeNotSupported as error:
        raise ExternalError(
            redact(f"cannot read {url}: the server does not answer range requests"),
            fix="Use a mirror that does: each torch wheel is over 400 MB, and only a few MB of it are needed.",
        ) from error
    except _FAILURES as error:
        raise ExternalError(
            redact(f"cannot read {url}: {error}"),
            fix="Check the network. Behind a proxy, pass --ca-bundle; for a mirror, --index-url or --torch-index-url.",
        ) from error

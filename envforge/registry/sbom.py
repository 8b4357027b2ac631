"""A CycloneDX bill of what a lock pins, or of what an image really holds by its package managers' own records."""

from __future__ import annotations

import re
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator

from cyclonedx.model import HashAlgorithm, HashType, Property
from cyclonedx.model.bom import Bom
from cyclonedx.model.component import Component, ComponentType
from cyclonedx.output.json import JsonV1Dot6
from packageurl import PackageURL
from packaging.utils import canonicalize_name

from envforge._version import __version__
from envforge.catalog.nvd import nvd_names
from envforge.engine import Container, Docker
from envforge.image.layout import VENDORED
from envforge.lock import Lock

CYCLONEDX = "application/vnd.cyclonedx+json"

# The lock alone would miss the base's packages, and whatever was installed on top of the image.
_LIST_PACKAGES = r"""
[ -r /etc/os-release ] && . /etc/os-release
fields='${db:Status-Status} ${Package} ${Version} ${Architecture} ${source:Package}@${source:Version}'
dpkg-query --show --showformat "deb/$ID/${VERSION_ID:-${VERSION_CODENAME:-}} $fields\n" 2>/dev/null
find / -xdev \( -name '*.dist-info' -o -name '*.egg-info' -o -path '*/conda-meta/*.json' \) -prune 2>/dev/null
true
"""
_DEBIAN = re.compile(r"^deb/(\S+)/(\S*) installed (\S+) (\S+) (\S+) (\S+)$", re.MULTILINE)
_PYTHON = re.compile(r"^(.*)/([^/\n-]+)-([^/\n-]+)(?:-py[^/\n]+)?\.(?:dist|egg)-info$", re.MULTILINE)
_CONDA = re.compile(r"/conda-meta/([^/\n]+)-([^/\n-]+)-([^/\n-]+)\.json$", re.MULTILINE)


def list_packages(docker: Docker, image_id: str) -> str:
    return docker.capture(Container(image_id, user="0"), _LIST_PACKAGES)


def make_sbom(packages: str, lock: Lock | None, repository: str, digest: str) -> bytes:
    return _document(_installed(packages, lock), ComponentType.CONTAINER, repository, digest)


def sbom_of_lock(lock: Lock) -> bytes:
    conda = (_conda(package.name, package.version, package.build, lock) for package in lock.conda)
    pypi = (_pypi(package.name, package.version, lock) for package in lock.pypi)
    return _document(
        [*conda, *pypi, *_archives(lock)], ComponentType.APPLICATION, lock.stack.name, f"sha256:{lock.digest}"
    )


def _document(components: Iterable[Component], kind: ComponentType, name: str, digest: str) -> bytes:
    """It holds no time, and its serial number comes from the digest, so one subject always gives the same bytes."""
    bom = Bom(components=components, serial_number=uuid.uuid5(uuid.NAMESPACE_URL, digest))
    bom.metadata.timestamp = None  # type: ignore[assignment]
    bom.metadata.tools.components.add(Component(type=ComponentType.APPLICATION, name="envforge", version=__version__))
    bom.metadata.component = Component(
        type=kind,
        bom_ref=digest,
        name=name,
        version=digest,
        hashes=[HashType(alg=HashAlgorithm.SHA_256, content=digest.removeprefix("sha256:"))],
    )
    bom.register_dependency(bom.metadata.component, bom.components)
    return JsonV1Dot6(bom).output_as_string(indent=2).encode()


def _installed(packages: str, lock: Lock | None) -> Iterator[Component]:
    for distribution, release, name, version, arch, source in _DEBIAN.findall(packages):
        # A distribution's advisories are by release and by source package, so scanners need both.
        qualifiers = {"arch": arch, "distro": f"{distribution}-{release}", "upstream": source}
        yield _component(PackageURL("deb", distribution, name, version, qualifiers), None)
    for name, version, build in _CONDA.findall(packages):
        yield _conda(name, version, build, lock)
    folders = defaultdict(list)
    for folder, spelt, version in _PYTHON.findall(packages):
        folders[canonicalize_name(spelt), version].append(folder)
    for (name, version), own in folders.items():
        component = _pypi(name, version, lock)
        if all(re.search("-packages/.", folder) for folder in own):
            component.properties.add(Property(name=VENDORED, value="true"))
        yield component
    yield from _archives(lock) if lock else ()


def _conda(name: str, version: str, build: str, lock: Lock | None) -> Component:
    locked = (p.sha256 for p in (lock.conda if lock else ()) if (p.name, p.version, p.build) == (name, version, build))
    component = _component(PackageURL("conda", None, name, version, {"build": build}), next(locked, None))
    if product := nvd_names().get(name):
        component.cpe = f"cpe:2.3:a:{product}:{version}:*:*:*:*:*:*:*"
    return component


def _pypi(name: str, version: str, lock: Lock | None) -> Component:
    locked = next((p.sha256 for p in (lock.pypi if lock else ()) if (p.name, p.version) == (name, version)), ())
    # Where the lock allows several wheels, it does not say which one is installed.
    return _component(PackageURL("pypi", None, name, version), locked[0] if len(locked) == 1 else None)


def _archives(lock: Lock) -> Iterator[Component]:
    return (_component(PackageURL("generic", None, own.name, own.version), own.sha256) for own in lock.archive)


def _component(purl: PackageURL, sha256: str | None) -> Component:
    hashes = [HashType(alg=HashAlgorithm.SHA_256, content=sha256)] if sha256 else []
    return Component(bom_ref=str(purl), name=purl.name, version=purl.version, purl=purl, hashes=hashes)

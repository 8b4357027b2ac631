"""What only reads a registry. The evidence is judged before any layer is downloaded."""

from __future__ import annotations

import dataclasses

from envforge.catalog import load_catalog
from envforge.engine import Apptainer, engine_named
from envforge.errors import EvidenceError, InputError
from envforge.registry.evidence import Evidence, Need
from envforge.registry.images import dated, download, find_image, tagged_images
from envforge.registry.reference import Access, Reference, parse_reference, parse_repository
from envforge.registry.referrers import readable_tags
from envforge.registry.reports import read_evidence
from envforge.registry.repository import Repository
from envforge.registry.signing import Trust
from envforge.request.names import find_gpu
from envforge.support.progress import Progress
from envforge.values.fields import check_tag

_REFUSALS_SHOWN = 10


def verify(reference: str, need: Need, *, trust: Trust | None = None, access: Access | None = None) -> Evidence:
    """Raises `EvidenceError` unless the image meets the need. It uses no engine."""
    target = parse_reference(reference)
    # A family's tag is a claim about that family.
    if not need.gpus and target.tag and _names_a_family(target.tag):
        need = dataclasses.replace(need, gpus=(target.tag,))
    return _proved(Repository(target, access or Access()), target, need, trust)


def pull(
    source: str,
    need: Need,
    *,
    tag: str | None = None,
    trust: Trust | None = None,
    access: Access | None = None,
    engine: str | None = None,
    progress: Progress | None = None,
) -> Evidence:
    """Pulls, by digest, the image that `source` names, or the newest in that repository that meets the need."""
    kind = engine_named(engine)
    if tag is not None and kind is not Apptainer:
        check_tag(tag)
    elif tag is not None and not tag.endswith(".sif"):
        raise InputError(f"--tag: Apptainer's images are files, and {tag!r} does not end in .sif")
    target = parse_reference(source)
    repository = Repository(target, access or Access())
    evidence = choose(repository, target, need, trust, progress := progress or Progress())
    connected = kind()
    download(connected, evidence.image, repository, progress)
    if tag:
        connected.tag(evidence.image.reference, tag)
    return evidence


def list_images(
    source: str, *, trust: Trust | None = None, access: Access | None = None, progress: Progress | None = None
) -> list[Evidence]:
    """Newest first."""
    repository = Repository(parse_repository(source), access or Access())
    tags = repository.tags()
    images = tagged_images(repository, tags, progress or Progress())
    return [read_evidence(repository, image, tags, trust) for image in images]


def choose(repository: Repository, target: Reference, need: Need, trust: Trust | None, progress: Progress) -> Evidence:
    """The image that `target` names, or given a bare repository, its newest. Either way it meets the need."""
    if target.tag or target.digest:
        return _proved(repository, target, need, trust)
    tags, refusals, nearest = repository.tags(), [], []
    for image in tagged_images(repository, tags, progress):
        evidence = read_evidence(repository, image, tags, trust)
        if not (problem := evidence.shortfall(need)):
            return evidence
        refusals.append(f"  {image.name}: {problem}")
        nearest.append(_fix(evidence, need))
    if not refusals:
        raise EvidenceError(f"{repository.name} has no images")
    more = [f"  and {len(refusals) - _REFUSALS_SHOWN} older ones"] if refusals[_REFUSALS_SHOWN:] else []
    headline = f"no image in {repository.name} has the evidence asked for:"
    raise EvidenceError("\n".join([headline, *refusals[:_REFUSALS_SHOWN], *more]), fix=max(nearest, key=len))


def _names_a_family(tag: str) -> bool:
    try:
        return find_gpu(tag, load_catalog()).family == tag
    except InputError:
        return False


def _proved(repository: Repository, target: Reference, need: Need, trust: Trust | None) -> Evidence:
    image, tags = find_image(repository, target), readable_tags(repository)
    evidence = read_evidence(repository, dated(repository, image, tags), tags, trust)
    if problem := evidence.shortfall(need):
        ignored = (f"  ignored: {reason}" for reason in evidence.ignored)
        raise EvidenceError("\n".join([f"{evidence.image.name}: {problem}", *ignored]), fix=_fix(evidence, need))
    return evidence


def _fix(evidence: Evidence, need: Need) -> str:
    """Each remedy is named only where it would work."""
    if not evidence.shortfall(dataclasses.replace(need, driver=None)):
        return "Publish an image that was built with this --driver, or update the driver."
    fix = "`envforge validate REF --attach` on a machine with those GPUs adds the evidence."
    # Promotion asks for several cards, and has no --accept.
    if need.min_gpus == 1 and not evidence.shortfall(dataclasses.replace(need, accept_cpu=True)):
        fix += " To pull or verify without it, pass --accept cpu."
    return fix

"""A context, and how it is written to a folder without harm to what is there."""

from __future__ import annotations

import hashlib
import re
import shutil
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from envforge.errors import InputError
from envforge.recipe.git_ignored import copy_warnings
from envforge.recipe.places import CACHE_KEY
from envforge.recipe.tree import project_files
from envforge.support.files import MAX_INPUT_BYTES, write_atomically
from envforge.support.urls import written_token

_SIGNATURE = "Rendered by envforge"
# With what a Dockerfile says if it was rendered with that folder.
_COPIED_FOLDERS = {"project": r"\nCOPY project/ | --mount=source=project,", "wheels": " --mount=source=wheels"}
_NATIVE_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".cuh", ".inl")
_LISTS_REQUIREMENTS = re.compile(r".*\.(txt|in|toml|cfg|lock|ya?ml)|setup\.py")


@dataclass(frozen=True)
class Context:
    files: Mapping[str, str]
    """Text by relative path."""
    wheels: Mapping[str, Path] = field(default_factory=dict)
    """Files to copy, by relative path."""
    project: Path | None = None
    """A folder to copy."""

    def write(self, folder: Path) -> list[str]:
        """Writes into a new or empty folder, or over an earlier rendering. Other people's files are never replaced.

        Returns warnings about the project's files.
        """
        dockerfile = folder / "Dockerfile"
        earlier = dockerfile.read_text(errors="replace") if dockerfile.is_file() else ""
        earlier = earlier if _SIGNATURE in earlier else ""
        ours = [name for name, sign in _COPIED_FOLDERS.items() if re.search(sign, earlier)]
        needed = [
            *([] if earlier else self.files),
            *(["wheels"] if self.wheels else []),
            *(["project"] if self.project else []),
        ]
        if taken := [name for name in needed if name not in ours and (folder / name).exists()]:
            raise InputError(
                f"{folder / taken[0]} exists, and envforge did not write it", fix="Choose another --output folder."
            )
        copies = self._copies(folder)
        for name in ours:
            shutil.rmtree(folder / name, ignore_errors=True)
        # The Dockerfile comes first, so that an interrupted rendering is still recognised.
        for name, text in self.files.items():
            write_atomically(folder / name, text)
            # Modes are copied into the image, which must work for any user whatever the umask here.
            (folder / name).chmod(0o755 if Path(name).parent.name == "bin" else 0o644)
        for name, source in copies.items():
            _copy(source, folder / name)
        if self.project:
            (folder / "project").mkdir(exist_ok=True)
            native = [folder / name for name in sorted(copies) if name.endswith(_NATIVE_SOURCES)]
            for key in (name for name in self.files if name.endswith(CACHE_KEY)):
                _add_to_cache_key(folder / key, native)
        for parent in {parent for name in (*self.files, *copies) for parent in Path(name).parents[:-1]}:
            (folder / parent).chmod(0o755)
        for stale in [
            *folder.glob("packages/*.txt"),
            *folder.glob("features/install-*.sh"),
            *folder.glob("rootfs/**/share/envforge/*"),
            *folder.glob("rootfs/**/bin/*"),
            *folder.glob("packages/source-*.json"),
            *folder.glob("rootfs/**/site-packages/envforge_*.p*"),
        ]:
            if stale.relative_to(folder).as_posix() not in self.files:
                stale.unlink()
        if not self.project:
            return []
        code = [Path(name).relative_to("project") for name in copies if name.startswith("project/")]
        return [*copy_warnings(self.project, code), *self._remove_tokens(folder / "project", code)]

    def _remove_tokens(self, copy: Path, files: Sequence[Path]) -> Iterator[str]:
        """The project's own lists name the same URLs as the lock, and may have the tokens written out."""
        listed = "\n".join(text for name, text in self.files.items() if name.startswith("packages/"))
        places = {url.partition("//")[2] for url in re.findall(r"(https?://[^\s?]+)\?\S*\$\{", listed)}
        urls = re.compile(rf"""({"|".join(map(re.escape, places))})\?[^\s"'#\\]*[^\s"'#\\;]""")
        for name in files if places else ():
            path = copy / name
            if (
                _LISTS_REQUIREMENTS.fullmatch(name.name)
                and not path.is_symlink()
                and path.stat().st_size <= MAX_INPUT_BYTES
            ):
                content = path.read_bytes()
                # Latin-1 gives any other bytes back as they were.
                encoding = "utf-16" if content.startswith((BOM_UTF16_LE, BOM_UTF16_BE)) else "latin-1"
                text = content.decode(encoding, errors="replace")
                if (cleaned := urls.sub(lambda url: url[1] if written_token(url[0]) else url[0], text)) != text:
                    path.write_bytes(cleaned.encode(encoding))
                    yield f"{name} holds the token of a URL, which is left out of the image's copy: write ${{VARIABLE}}"

    def _copies(self, folder: Path) -> dict[str, Path]:
        for source in filter(None, (self.project, *self.wheels.values())):
            if source.resolve().is_relative_to(folder.resolve()):
                raise InputError(f"--output {folder} holds {source}, which is copied into it", fix="Choose another.")
        written = {folder.resolve() / name for name in (*self.files, *_COPIED_FOLDERS)}
        code = (
            {f"project/{path}": self.project / path for path in project_files(self.project, without=written)}
            if self.project
            else {}
        )
        return {**{name: path.resolve() for name, path in self.wheels.items()}, **code}


def _add_to_cache_key(key: Path, sources: Sequence[Path]) -> None:
    """They are dated 1980 in every image, so ninja would take what it compiled from an earlier edit for up to date."""
    if paths := [path for path in sources if not path.is_symlink()]:
        digest = hashlib.sha256()
        for path in (key, *paths):
            digest.update(hashlib.sha256(path.read_bytes()).digest())
        key.write_text(f"{digest.hexdigest()}\n")


def _copy(source: Path, target: Path) -> None:
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, target, follow_symlinks=False)
        if not source.is_symlink():
            target.chmod(0o755 if source.stat().st_mode & 0o100 else 0o644)
    except OSError as error:
        raise InputError(f"cannot copy {source}: {error.strerror}") from error

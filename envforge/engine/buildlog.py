"""Reads what BuildKit or Podman prints as it builds: which step is running, and why one failed."""

from __future__ import annotations

import re
import time
from collections import deque
from dataclasses import dataclass, field

from envforge.support.text import redact

_LINE = re.compile(r"#(?P<number>\d+) (?P<text>.*)")
_TITLE = re.compile(r"\[(?P<stage>[\w/ -]+?) +\d+/\d+\] (?P<instruction>.*)")
_BUILDAH_STEP = re.compile(r"(\[\d+/\d+\] )?STEP (?P<place>\d+/\d+): (?P<instruction>.*)")
_TROUBLE = re.compile(r"\b(error|fatal|FAILED|Killed|cause)\b|Error\b|^(E|Err):|No space left", re.IGNORECASE)
_WRAPPERS = ("sh", "-c", "env", "online.sh", "python", "python3", "-BS", "-m", "repeatable.py")
_LINES_KEPT, _LINES_SHOWN, _WIDTH = 400, 15, 300


@dataclass
class Step:
    title: str
    outcome: str | None = None
    """`cached`, `failed` or the time that it took, once it has ended."""
    output: deque[str] = field(default_factory=lambda: deque(maxlen=_LINES_KEPT))

    def lines_that_matter(self) -> list[str]:
        """From the first sign of trouble. Compiler command lines are long and say nothing."""
        lines = [line for line in self.output if line.strip() and not (len(line) > _WIDTH and " -I" in line)]
        first = next((index for index, line in enumerate(lines) if _TROUBLE.search(line)), None)
        if first is None or len(lines) - first <= _LINES_SHOWN:
            return [line[:_WIDTH] for line in lines[-_LINES_SHOWN:]]
        return [line[:_WIDTH] for line in (*lines[first : first + _LINES_SHOWN - 4], "...", *lines[-3:])]


class BuildLog:
    def __init__(self) -> None:
        self._steps: dict[str, Step] = {}
        self._remarks = Step("the build")
        """What the client prints outside any step."""

    def feed(self, line: str) -> Step | None:
        """The step that this line started, advanced or ended."""
        match = _LINE.fullmatch(line.rstrip())
        if not match:
            self._remarks.output.append(line.rstrip())
            return None
        step, text = self._steps.get(match["number"]), match["text"]
        if not step:
            title = _title(text)
            return self._steps.setdefault(match["number"], Step(title)) if title else None
        if step.outcome:
            return None
        if ended := re.fullmatch(r"DONE ([\d.]+s)|(CACHED)|(ERROR):? ?(.*)", text):
            step.outcome = ended[1] or ("cached" if ended[2] else "failed")
            if ended[4] and not step.output:
                step.output.append(ended[4])
        elif printed := re.fullmatch(r"\d+\.\d+ (.*)", text):
            step.output.append(printed[1])
        return step

    @property
    def used_a_cache(self) -> bool:
        return any(step.outcome == "cached" for step in self._steps.values())

    @property
    def failure(self) -> Step:
        return next((step for step in self._steps.values() if step.outcome == "failed"), self._remarks)


class BuildahLog(BuildLog):
    """Podman builds one step at a time, and does not mark whose each line is."""

    def __init__(self) -> None:
        super().__init__()
        self._stage, self._started = "build", 0.0
        self._running: Step | None = None

    def feed(self, line: str) -> Step | None:
        if match := _BUILDAH_STEP.fullmatch(line := line.rstrip()):
            if named := re.fullmatch(r"FROM .* AS (\S+)", match["instruction"]):
                self._stage = named[1]
            shown = match["instruction"].startswith(("RUN", "COPY"))
            title = _title(f"[{self._stage} {match['place']}] {match['instruction']}") if shown else None
            self._running, self._started = Step(title) if title else None, time.monotonic()
            return self._running
        step = self._running
        if step and (ended := re.fullmatch(r"--> (Using cache )?[0-9a-f]+", line)):
            step.outcome = "cached" if ended[1] else f"{time.monotonic() - self._started:.1f}s"
            self._running = None
        else:
            # Its last word quotes the whole instruction, which the title already gives.
            (step or self._remarks).output.append(re.sub(r'building at STEP ".*?": (?=\w)', "", line))
        return step

    @property
    def failure(self) -> Step:
        return self._running or self._remarks


def _title(text: str) -> str | None:
    """An instruction without its mounts, variables and wrappers: `stack: install-wheels.sh torch.txt`."""
    if text.startswith("exporting to image"):
        return "export the layers"
    match = _TITLE.fullmatch(text)
    if not match or match["instruction"].startswith(("FROM", "WORKDIR")):
        return None
    verb, _, command = match["instruction"].partition(" ")
    return f"{match['stage']}: {'copy ' if verb == 'COPY' else ''}{short_command(command)}"


def short_command(command: str) -> str:
    if copied := re.search(r"\bcp -\w+ /tmp/(\w+)/\. ", command):
        return f"copy {copied[1]}"
    words = [word for word in redact(command).split() if not re.match(r"--(mount|from)|\w+=|\\$", word)]
    names = (word.rstrip("/").rpartition("/")[2] or word for word in words)
    return re.split(" --| -qq", " ".join(name for name in names if name not in _WRAPPERS))[0].strip("' ")

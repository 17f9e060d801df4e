"""Runs a command, and notes the time and the memory of all its processes."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import NamedTemporaryFile

import psutil

from protositex.errors import UserError

SECONDS_BETWEEN_LOOKS = 0.2
# The progress bar is drawn only on a terminal, and shows a loss once a step is done.
AS_ON_A_TERMINAL = {"TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1", "TERM": "xterm"}
FIRST_STEP = " loss "


@dataclass
class Usage:
    seconds: float = 0.0
    cpu: dict[int, float] = field(default_factory=dict)
    megabytes: dict[int, float] = field(default_factory=dict)
    """Each process's peak, without the files that it has mapped."""
    names: dict[int, str] = field(default_factory=dict)
    reached: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The seconds, and the CPU seconds, by which each of some words had been printed."""

    @property
    def cpu_seconds(self) -> float:
        return sum(self.cpu.values())

    def peak(self, name: str = "") -> float:
        """Of the largest process whose title holds `name`."""
        return max(size for pid, size in self.megabytes.items() if name in self.names[pid])

    def look_at(self, root: psutil.Process) -> None:
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                memory, pid = process.memory_info(), process.pid
                self.names[pid] = " ".join(process.cmdline()) or self.names.get(pid, "")
                self.cpu[pid] = sum(process.cpu_times()[:2])
                own = (memory.rss - memory.shared) / 1e6
                self.megabytes[pid] = max(own, self.megabytes.get(pid, 0))


def run_command(*arguments: object, awaited: tuple[str, ...] = (), finish: bool = True) -> Usage:
    """Unless it is to `finish`, the command is stopped once it has printed all `awaited`."""
    command = [sys.executable, "-m", "protositex_cli", *map(str, arguments)]
    usage, began = Usage(), time.monotonic()
    environment = os.environ | (AS_ON_A_TERMINAL if awaited else {})
    with (
        NamedTemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as process,
    ):
        root = psutil.Process(process.pid)
        try:
            while process.poll() is None and (finish or len(usage.reached) < len(awaited)):
                usage.look_at(root)
                printed = Path(log.name).read_text(errors="replace")
                for words in awaited:
                    if words in printed:
                        now = time.monotonic() - began, usage.cpu_seconds
                        usage.reached.setdefault(words, now)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(SECONDS_BETWEEN_LOOKS)
            usage.seconds = time.monotonic() - began
            if process.returncode:
                ending = Path(log.name).read_text(errors="replace")[-2000:]
                raise UserError(f"protositex {arguments[0]} failed:\n{ending}")
        finally:
            process.terminate()
    return usage

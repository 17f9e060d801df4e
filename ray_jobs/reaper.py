"""A script that ends an embedded cluster's processes and removes its folder.

It acts when its standard input closes, which happens even if the command is killed outright.
Left to themselves, Ray's agents would linger for a minute or more.
"""

import select
import shutil
import sys
from contextlib import suppress

import psutil

SECONDS_BETWEEN_LOOKS = 0.5


def reap(command_id: int, folder: str) -> None:
    myself = psutil.Process()
    started: set[psutil.Process] = set()
    closed = False
    while not closed:
        closed = bool(select.select([sys.stdin], [], [], SECONDS_BETWEEN_LOOKS)[0])
        # Once the command is dead its orphans cannot be traced, so they are noted as they appear.
        with suppress(psutil.NoSuchProcess):
            for process in psutil.Process(command_id).children(recursive=True):
                if process != myself and process.create_time() >= myself.create_time():
                    started.add(process)
    for process in started:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    psutil.wait_procs(started, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    reap(int(sys.argv[1]), sys.argv[2])

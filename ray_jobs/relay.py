"""The actor through which a run's workers talk to whoever started them.

Messages cross it as bytes, so that it need not import PyTorch to pass them on.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress


class Relay:
    def __init__(self) -> None:
        self._messages: list[bytes] = []
        self._arrived = asyncio.Event()
        self._answered: dict[int, asyncio.Event] = defaultdict(asyncio.Event)
        self._stopped = False

    async def put(self, message: bytes) -> None:
        self._messages.append(message)
        self._arrived.set()

    async def take(self, seconds: float) -> list[bytes]:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._arrived.wait(), seconds)
        messages, self._messages = self._messages, []
        self._arrived.clear()
        return messages

    async def ask(self, step: int) -> bool:
        """Waits to hear whether training goes on after `step`."""
        if not self._stopped:
            await self._answered[step].wait()
        return not self._stopped

    async def allow(self, step: int) -> None:
        self._answered[step].set()

    async def stop(self) -> None:
        self._stopped = True
        for waiting in self._answered.values():
            waiting.set()

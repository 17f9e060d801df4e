"""Asks many questions side by side, and none that the cache can answer."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from multiprocessing.pool import ThreadPool
from typing import Any

from protositex.errors import UserError
from protositex.llm.cache import open_cache
from protositex.llm.connection import Connection, Failure
from protositex.llm.endpoint import Endpoint
from protositex.llm.questions import Question

logger = logging.getLogger(__name__)

# Told how many requests are done, and how many there are.
Progress = Callable[[int, int], None]

# With this many failures and no answer yet, the fault is not in the rows.
HOPELESS = 10
REASONS_SHOWN = 3


def ask_all[Answer](
    questions: Sequence[Question[Answer]], endpoint: Endpoint, progress: Progress | None = None
) -> list[Answer | Failure]:
    """An outcome for each question, in order. Failures are not cached, so a rerun tries again."""
    with open_cache(endpoint) as cache:
        keys = [cache.key(question) for question in questions]
        outcomes: dict[str, Any] = {key: cache.get(key) for key in keys}
        pending = {
            key: one for key, one in zip(keys, questions, strict=True) if outcomes[key] is None
        }
        answered = len(outcomes) - len(pending)
        logger.info(
            "%d requests for %s at %s; %d more are answered in the cache.",
            *(len(pending), endpoint.llm, endpoint.url, answered),
        )
        if not pending:
            return [outcomes[key] for key in keys]
        # Unlike an executor, this pool does not keep Ctrl-C waiting for the requests in flight.
        with ThreadPool(endpoint.concurrency) as pool, closing(Connection(endpoint)) as connection:
            connection.check()
            arrivals = pool.imap_unordered(lambda key: (key, connection.ask(pending[key])), pending)
            for done, (key, outcome) in enumerate(arrivals, 1):
                outcomes[key] = outcome
                if not isinstance(outcome, Failure):
                    cache.put(key, outcome)
                    answered += 1
                elif not answered and done == min(HOPELESS, len(pending)):
                    reasons = commonest(o.reason for o in outcomes.values() if o is not None)
                    raise UserError(
                        f"none of {done} requests to {endpoint.llm} brought a usable answer: "
                        f"{reasons}. Use a model and a server that follow JSON schemas and have "
                        "room for the prompt."
                    )
                if progress:
                    progress(done, len(pending))
    return [outcomes[key] for key in keys]


def commonest(reasons: Iterable[str]) -> str:
    counted = Counter(reasons).most_common(REASONS_SHOWN)
    return "; ".join(f"{reason} ({count}×)" for reason, count in counted)

"""Gets one question answered, and tells a fault of that question from a fault of the server."""

import json
import logging
from dataclasses import dataclass
from typing import Any

import httpx2
import openai

from protositex.errors import UserError
from protositex.llm.endpoint import EXAMPLE, Endpoint
from protositex.llm.pace import Pace, backoff, requested_wait
from protositex.llm.questions import Question, Unusable, find_object

logger = logging.getLogger(__name__)

CONNECT_SECONDS = 10
RATE_LIMIT_WAITS = 10
LONGEST_WAIT = 300
NOTICED_WAIT = 10
# A shorter key is a placeholder such as `1`, and hiding it would spoil honest answers.
SHORTEST_SECRET = 8
PLAIN_HEADERS = {"host", "accept", "accept-encoding", "content-type", "content-length"}
# The client reads the last of these back, to know that its caller wants the reply unparsed.
PLAIN_HEADERS |= {"connection", "user-agent", "x-stainless-raw-response"}
REMEDIES = {
    401: "Put this server's key in an environment variable, and name that with --key-variable.",
    403: "Check that the key named by --key-variable may use this --llm.",
    404: f"Check --llm, and that --endpoint is a base URL such as {EXAMPLE}.",
    429: "Check the account's quota, or run again later or with --requests-per-minute.",
}

# It holds nobody's text, and each keyword of the real schemas.
PROBE = Question(
    [
        {"role": "system", "content": "Answer in JSON."},
        {"role": "user", "content": 'Repeat this: {"word": "ok", "numbers": [1]}'},
    ],
    {
        "word": {"type": "string", "maxLength": 5},
        "numbers": {
            "type": "array",
            "items": {"type": "integer", "minimum": 1, "maximum": 2},
            "maxItems": 1,
        },
    },
    dict,
)


@dataclass(frozen=True)
class Failure:
    """Why a request brought no answer."""

    reason: str
    status: int | None = None
    may_pass: bool = True
    wait: float = 0.0


class Connection:
    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint
        self.key = endpoint.read_key()
        self.pace = Pace(endpoint.requests_per_minute)
        self.client = openai.OpenAI(
            base_url=endpoint.url,
            api_key=self.key or "none",
            timeout=openai.Timeout(endpoint.timeout, connect=CONNECT_SECONDS),
            # The client would retry each request alone, while the others run into the same limit.
            max_retries=0,
            http_client=openai.DefaultHttpxClient(
                # A redirect, or the shell's proxy, would take texts where the user did not name.
                follow_redirects=False,
                trust_env=not endpoint.is_loopback,
                event_hooks={"request": [] if endpoint.is_openai else [self._own_headers_only]},
            ),
        )

    def close(self) -> None:
        self.pace.stopped.set()
        self.client.close()

    def check(self) -> None:
        """Stops the run unless the address, the key, the model and the settings all work."""
        outcome = self.ask(PROBE)
        if isinstance(outcome, Failure):
            remedy = REMEDIES.get(
                outcome.status or 0, "Check the server, --endpoint and the other settings."
            )
            raise UserError(
                f"cannot use {self.endpoint.llm} at {self.endpoint.url}: {outcome.reason}. {remedy}"
            )

    def ask(self, question: Question[Any]) -> Any:
        """The checked answer, or a `Failure` that concerns this question alone."""
        temperature = self.endpoint.temperature
        failures = rate_limits = 0
        while True:
            try:
                outcome = self._send(question, temperature)
                if not isinstance(outcome, Failure):
                    return outcome if question is PROBE else question.read(find_object(outcome))
            except Unusable as error:
                if (failures := failures + 1) > self.endpoint.retries:
                    return Failure(str(error))
                # At a temperature of 0, the same answer would come again.
                temperature = "none"
                continue
            if outcome.may_pass and outcome.status == 429 and rate_limits < RATE_LIMIT_WAITS:
                self._hold_all(outcome.wait or backoff(rate_limits))
                rate_limits += 1
            elif outcome.may_pass and outcome.status != 429 and failures < self.endpoint.retries:
                self.pace.stopped.wait(outcome.wait or backoff(failures))
                failures += 1
            else:
                if question is not PROBE:
                    self.check()
                return outcome

    def _hold_all(self, seconds: float) -> None:
        if seconds >= NOTICED_WAIT:
            logger.info("Waiting %d seconds for the server's rate limit.", seconds)
        self.pace.hold_all(seconds)

    def _send(self, question: Question[Any], temperature: float | str) -> str | Failure:
        request: dict[str, Any] = {
            "model": self.endpoint.llm,
            "messages": question.messages,
            "response_format": question.response_format(),
            "temperature": openai.omit if temperature == "none" else temperature,
        }
        self.pace.wait_for_turn()
        try:
            response = self.client.chat.completions.with_raw_response.create(**request)
        except openai.APIStatusError as error:
            return self._refusal(error)
        except openai.APIConnectionError as error:
            if isinstance(error.__cause__, httpx2.ConnectError | httpx2.ConnectTimeout):
                # A server that has answered may be restarting, but a wrong address stays wrong.
                reason = f"could not connect ({self._quoted(error.__cause__)})"
                return Failure(reason, may_pass=question is not PROBE)
            if isinstance(error, openai.APITimeoutError):
                return Failure(f"no answer within the --timeout of {self.endpoint.timeout:g} s")
            return Failure("the connection broke")
        try:
            content = json.loads(response.content)["choices"][0]["message"].get("content")
        except ValueError, LookupError, TypeError, AttributeError, RecursionError:
            return Failure("the reply was not a chat completion")
        if not isinstance(content, str):
            return ""
        return content.replace(self.key, "***") if len(self.key) >= SHORTEST_SECRET else content

    def _refusal(self, error: openai.APIStatusError) -> Failure:
        status, wait = error.status_code, requested_wait(error.response.headers)
        # Gemini wraps its error in a list.
        body = error.body[0] if isinstance(error.body, list) and error.body else error.body
        body = body.get("error", body) if isinstance(body, dict) else body
        said = self._quoted(body.get("message", body) if isinstance(body, dict) else body or "")
        if status == 401:
            # Servers quote the ends of a key that they refuse.
            said = "the key was refused" if self.key else "it needs a key"
        elif 300 <= status < 400:
            said = f"a redirect to {self._quoted(error.response.headers.get('location'))}"
        if wait > LONGEST_WAIT:
            raise UserError(
                f"{self.endpoint.url} asks for a wait of {wait / 60:.0f} minutes ({said}). Run "
                "this again later: it continues where it stopped."
            ) from None
        passing = status in (408, 409, 429) or status >= 500
        reason = f"HTTP {status} ({said})" if said else f"HTTP {status}"
        return Failure(reason, status, passing and error.code != "insufficient_quota", wait)

    def _quoted(self, words: object) -> str:
        text = str(words).replace(self.key, "***") if self.key else str(words)
        return "".join(filter(str.isprintable, " ".join(text.split())))[:300]

    def _own_headers_only(self, request: httpx2.Request) -> None:
        """The client adds what the shell holds for OpenAI: an organisation, a project, headers."""
        for name in set(request.headers) - PLAIN_HEADERS:
            del request.headers[name]
        if self.key:
            request.headers["Authorization"] = f"Bearer {self.key}"

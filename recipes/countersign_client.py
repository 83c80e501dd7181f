"""Asks a Countersign gate before a tool runs, and tells it what happened."""

import hashlib
import ipaddress
import json
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Any, Literal

import httpx
from pydantic import BaseModel, StrictBool

log = logging.getLogger("countersign")

Status = Literal["succeeded", "failed", "unknown"]

WAIT_SECONDS = 30
TIMEOUT_SECONDS = WAIT_SECONDS + 15
LONGEST_RESULT = 10_000

# What the model is to do, by the answer's `next`.
ADVICE = {
    "stop": "Do not repeat it or work around it. Tell the user.",
    "propose_again": "Call the tool again if it is still needed.",
    "revise": "Change the call as they say, and send that.",
    "done": "Do not repeat it.",
    "compensate": "Check what it left behind before you try again.",
}
ADVICE_IN_DOUBT = "It may have taken effect. Check that before you try again."


class NotRun(Exception):
    """The tool must not run. The text is for the model."""

    def __init__(self, text: str, *, already_done: bool = False) -> None:
        super().__init__(f"Countersign did not run this call now. {text}")
        self.already_done = already_done


@dataclass(frozen=True)
class Call:
    tool: str
    args: dict[str, Any]
    """Give the tool these, and not what the model wrote."""
    run: str | None
    key: str

    @classmethod
    def parse(
        cls,
        tool: str,
        arguments: str,
        *,
        schema: type[BaseModel] | None,
        run: str | None,
        call_id: str,
    ) -> "Call":
        """Reads a model's call. `call_id` must be the same each time that the call is resumed."""
        try:
            # Of two equal keys the last wins, for the gate and the tool alike.
            written = json.loads(arguments or "{}")
            if not isinstance(written, dict):
                raise ValueError("expected a JSON object")
            args = written if schema is None else _settle(schema, written)
        except ValueError as error:
            raise NotRun(f"Correct the arguments: {error}") from error
        # Some models reuse ids. The arguments count as written, since a default may be random.
        identity = json.dumps([run, call_id, tool, written], sort_keys=True)
        return cls(tool, args, run, hashlib.sha256(identity.encode()).hexdigest())


@dataclass
class Outcome:
    status: Status = "unknown"
    result: str | None = None

    def record(self, status: Status, result: object) -> None:
        # The gate refuses lone surrogates.
        text = str(result).encode(errors="replace").decode()
        self.status = status
        self.result = text if len(text) <= LONGEST_RESULT else f"{text[:LONGEST_RESULT]} [cut]"


class Answer(BaseModel):
    id: str
    next: str
    message: str
    url: str
    envelope_hash: str | None
    execute: StrictBool
    result: Any

    def refusal(self) -> NotRun:
        result = "" if self.result is None else f"\nResult: {json.dumps(self.result)}"
        advice = ADVICE.get(self.next, ADVICE_IN_DOUBT)
        return NotRun(f"{self.message}\n{advice}{result}", already_done=self.next == "done")


class Gate:
    def __init__(self, url: str | None = None, token: str | None = None) -> None:
        self._url = httpx.URL(url or os.environ.get("COUNTERSIGN_URL", "http://localhost:8700"))
        self._token = token or os.environ["COUNTERSIGN_TOKEN"]
        self._tls = httpx.create_ssl_context()

    @asynccontextmanager
    async def permit(self, call: Call) -> AsyncIterator[Outcome]:
        """Enters the block once the gate has released the call, or raises `NotRun`.

        Record the outcome in the block. If it raises before that, the call has failed.
        """
        # A client for each call, because a client is tied to one event loop.
        async with httpx.AsyncClient(
            base_url=self._url,
            headers={"Authorization": f"Bearer {self._token}"},
            timeout=TIMEOUT_SECONDS,
            verify=self._tls,
            trust_env=not _is_loopback(self._url.host),
        ) as http:
            try:
                answer = await _negotiate(http, call)
            except (httpx.HTTPError, ValueError) as error:
                log.warning("No verdict on %s: %r", call.tool, error)
                raise NotRun(f"The gate gave no verdict: {error}\nTell the user.") from error
            if not answer.execute:
                raise answer.refusal()

            outcome = Outcome()
            try:
                yield outcome
            except Exception as error:
                if outcome.result is None:
                    outcome.record("failed", repr(error))
                raise
            finally:
                await _report(http, answer, outcome)


async def _negotiate(http: httpx.AsyncClient, call: Call) -> Answer:
    proposal = {"tool": call.tool, "args": call.args, "run": call.run}
    headers = {"Idempotency-Key": call.key}
    answer = _read(await http.post("/v1/actions", json=proposal, headers=headers))
    committed = set()
    # The commit of a go-ahead answers with another action, which waits in its turn.
    while answer.next in ("wait", "commit") and answer.id not in committed:
        action = f"/v1/actions/{answer.id}"
        if answer.next == "wait":
            log.warning("%s is waiting at %s", call.tool, answer.url)
        while answer.next == "wait":
            answer = _read(await http.get(action, params={"wait": WAIT_SECONDS}))
        if answer.next == "commit":
            committed.add(answer.id)
            commit = {"envelope_hash": answer.envelope_hash, "args": call.args}
            answer = _read(await http.post(f"{action}/commit", json=commit))
    return answer


async def _report(http: httpx.AsyncClient, answer: Answer, outcome: Outcome) -> None:
    try:
        response = await http.post(f"/v1/actions/{answer.id}/outcome", json=vars(outcome))
        response.raise_for_status()
    except httpx.HTTPError as error:
        # The tool has run. An error in place of its result would invite a second call.
        log.warning("The outcome of %s was not reported: %r", answer.url, error)


def _read(response: httpx.Response) -> Answer:
    if response.status_code not in (httpx.codes.OK, httpx.codes.CONFLICT):
        raise ValueError(f"HTTP {response.status_code} {response.text[:500]}")
    return Answer.model_validate_json(response.content)


def _settle(schema: type[BaseModel], written: dict[str, Any]) -> dict[str, Any]:
    """Applies defaults and conversions now, so that none happens after the gate has looked."""
    parsed = schema.model_validate_json(json.dumps(written))
    args = parsed.model_dump(mode="json", by_alias=True, round_trip=True)
    if schema.model_validate_json(json.dumps(args)) != parsed:
        raise ValueError("they change each time that the tool's schema reads them")
    return args


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"

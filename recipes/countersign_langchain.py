"""Puts a Countersign gate before every tool of a LangChain agent."""

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any

from anyio.from_thread import start_blocking_portal
from langchain.agents.middleware import AgentMiddleware, ToolCallRequest
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.types import Command
from pydantic import BaseModel

from countersign_client import Call, Gate, NotRun, Outcome

Result = ToolMessage | Command[Any]


class CountersignMiddleware(AgentMiddleware):
    """List it last, so that no other middleware changes a call after the gate has seen it."""

    def __init__(self, gate: Gate) -> None:
        self._gate = gate

    def wrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Result]
    ) -> Result:
        try:
            call = _call_of(request)
            with (
                start_blocking_portal() as portal,
                portal.wrap_async_context_manager(self._gate.permit(call)) as outcome,
                _noting_interrupts(outcome),
            ):
                return _record(outcome, handler(_with_args(request, call)))
        except NotRun as refusal:
            return _tell_model(request, refusal)

    async def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[Result]]
    ) -> Result:
        try:
            call = _call_of(request)
            async with self._gate.permit(call) as outcome:
                with _noting_interrupts(outcome):
                    return _record(outcome, await handler(_with_args(request, call)))
        except NotRun as refusal:
            return _tell_model(request, refusal)


def _call_of(request: ToolCallRequest) -> Call:
    thread = request.runtime.config.get("configurable", {}).get("thread_id")
    # The message's id survives a resume, and tells apart turns that reuse a call's id.
    message = next(m for m in reversed(request.state["messages"]) if isinstance(m, AIMessage))
    return Call.parse(
        request.tool_call["name"],
        json.dumps(request.tool_call["args"]),
        schema=_schema_of(request.tool),
        run=None if thread is None else str(thread),
        call_id=f"{message.id} {request.tool_call['id']}",
    )


def _schema_of(tool: BaseTool | None) -> type[BaseModel] | None:
    schema = tool.tool_call_schema if tool and tool.args_schema else None
    return schema if isinstance(schema, type) and issubclass(schema, BaseModel) else None


def _with_args(request: ToolCallRequest, call: Call) -> ToolCallRequest:
    return request.override(tool_call={**request.tool_call, "args": call.args})


@contextmanager
def _noting_interrupts(outcome: Outcome) -> Iterator[None]:
    try:
        yield
    except GraphBubbleUp:
        outcome.record("unknown", "The tool was interrupted.")
        raise


def _record(outcome: Outcome, result: Result) -> Result:
    if isinstance(result, ToolMessage):
        outcome.record("failed" if result.status == "error" else "succeeded", result.content)
    else:
        # A command may hold the graph's whole state, which does not belong in the log.
        outcome.record("succeeded", "The tool updated the graph.")
    return result


def _tell_model(request: ToolCallRequest, refusal: NotRun) -> ToolMessage:
    return ToolMessage(
        str(refusal),
        name=request.tool_call["name"],
        tool_call_id=request.tool_call["id"],
        status="success" if refusal.already_done else "error",
    )

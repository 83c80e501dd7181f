"""Puts a Countersign gate before a function tool of the OpenAI Agents SDK."""

import json
from copy import copy
from typing import Any

from agents import FunctionTool
from agents.function_schema import function_schema
from agents.tool import (
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from pydantic import BaseModel

from countersign_client import Call, Gate, NotRun, Outcome


def countersigned(tool: FunctionTool, gate: Gate) -> FunctionTool:
    """Returns a copy of the tool that runs only when the gate has released the call."""
    schema = _schema_of(tool)

    async def invoke(context: ToolContext[Any], arguments: str) -> Any:
        run = context.run_config.group_id if context.run_config else None
        try:
            call = Call.parse(
                tool.qualified_name, arguments, schema=schema, run=run, call_id=context.tool_call_id
            )
            async with gate.permit(call) as outcome:
                return await _run(tool, context, call, outcome)
        except NotRun as refusal:
            return str(refusal)

    gated = copy(tool)
    gated.on_invoke_tool = invoke
    return gated


async def _run(tool: FunctionTool, context: ToolContext[Any], call: Call, outcome: Outcome) -> Any:
    # The SDK turns a tool's exception into text for the model, which would pass for success.
    async def on_failure(_: object, error: Exception) -> str | None:
        outcome.record("failed", repr(error))
        return await maybe_invoke_function_tool_failure_error_function(
            function_tool=tool, context=context, error=error
        )

    watched = set_function_tool_failure_error_function(copy(tool), on_failure)
    result = await watched.on_invoke_tool(context, json.dumps(call.args))
    if outcome.status != "failed":
        outcome.record("succeeded", result)
    return result


def _schema_of(tool: FunctionTool) -> type[BaseModel] | None:
    function = getattr(tool, "__wrapped__", None)
    if function is None:
        return None
    schema = function_schema(function, use_docstring_info=False, strict_json_schema=False)
    return schema.params_pydantic_model

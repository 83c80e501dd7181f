"""The official Python client, driven by mcp-clients.ts with a line of JSON for each request."""

import asyncio
import json
import sys
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel


def send(**message: object) -> None:
    print(json.dumps(message), flush=True)


def to_json(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def handle(client: Client, request: dict[str, Any]) -> None:
    async def on_progress(progress: float, total: float | None, message: str | None) -> None:
        step = {"progress": progress, "total": total, "message": message}
        send(
            id=request["id"], progress={key: part for key, part in step.items() if part is not None}
        )

    try:
        if "name" in request:
            result = await client.call_tool(
                request["name"], request["args"], progress_callback=on_progress
            )
            send(id=request["id"], result=to_json(result))
        else:
            send(id=request["id"], result=to_json(await client.list_tools()))
    except Exception as error:
        code = error.code if isinstance(error, MCPError) else None
        send(id=request["id"], error={"code": code, "message": repr(error)})


async def main(mode: str, target: dict[str, Any], root: str) -> None:
    async def roots(context: object) -> types.ListRootsResult:
        return types.ListRootsResult.model_validate({"roots": [{"uri": root}]})

    async with httpx2.AsyncClient(
        headers=target.get("headers"), timeout=60, trust_env=False
    ) as http:
        server = (
            streamable_http_client(target["url"], http_client=http)
            if "url" in target
            else StdioServerParameters(**target)
        )
        async with Client(server, mode=mode, list_roots_callback=roots) as client:
            send(version=client.protocol_version)
            tasks: dict[int, asyncio.Task[None]] = {}
            while line := await asyncio.to_thread(sys.stdin.readline):
                request = json.loads(line)
                if "abort" in request:
                    tasks[request["id"]].cancel()
                    await asyncio.wait([tasks[request["id"]]])
                    send(id=request["id"], error={"message": "aborted"})
                else:
                    tasks[request["id"]] = asyncio.create_task(handle(client, request))


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]))

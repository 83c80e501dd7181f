"""The official Python client, driven by mcp-clients.ts with a line of JSON for each order."""

import asyncio
import json
import sys
from typing import Any

import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.streamable_http import streamable_http_client
from pydantic import BaseModel


def say(**message: object) -> None:
    print(json.dumps(message), flush=True)


def plain(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_unset=True)


async def obey(client: Client, order: dict[str, Any]) -> None:
    async def tell(progress: float, total: float | None, message: str | None) -> None:
        step = {"progress": progress, "total": total, "message": message}
        say(id=order["id"], progress={key: it for key, it in step.items() if it is not None})

    try:
        if "name" in order:
            result = await client.call_tool(order["name"], order["args"], progress_callback=tell)
            say(id=order["id"], result=plain(result))
        else:
            say(id=order["id"], result=plain(await client.list_tools()))
    except Exception as error:
        code = error.code if isinstance(error, MCPError) else None
        say(id=order["id"], error={"code": code, "message": repr(error)})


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
            say(version=client.protocol_version)
            tasks: dict[int, asyncio.Task[None]] = {}
            while line := await asyncio.to_thread(sys.stdin.readline):
                order = json.loads(line)
                if "abort" in order:
                    tasks[order["id"]].cancel()
                    await asyncio.wait([tasks[order["id"]]])
                    say(id=order["id"], error={"message": "aborted"})
                else:
                    tasks[order["id"]] = asyncio.create_task(obey(client, order))


asyncio.run(main(sys.argv[1], json.loads(sys.argv[2]), sys.argv[3]))

"""An MCP server of the older era that fails on request. Its tools and records are files here."""

import json
import os
import sys
import time
from pathlib import Path

PIXEL = {"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"}


def send(message):
    # Some JSON libraries escape every slash.
    print(json.dumps({"jsonrpc": "2.0", **message}).replace("/", "\\/"), flush=True)


def text(value, **more):
    return {"result": {"content": [{"type": "text", "text": json.dumps(value)}], **more}}


def call(params):
    name, args = params["name"], params.get("arguments", {})
    with Path("calls.jsonl").open("a") as calls:
        print(json.dumps([name, args]), file=calls)
    if args.get("crash"):
        os._exit(1)
    time.sleep(args.get("sleep", 0))
    if args.get("log"):
        send({"method": "notifications/message", "params": {"level": "info", "data": "working"}})
    if "reply" in args:
        return args["reply"]
    match name:
        case "picture":
            more = {"structuredContent": args, "_meta": {"a": 1}, "own": [10**30]}
            return {"result": {"content": [PIXEL, {"type": "hologram"}], **more}}
        case "fail":
            return text("no such order", isError=True)
        case "throw":
            return {"error": {"code": -32001, "message": "out of stock", "data": {"sku": 7}}}
        case "environment":
            return text(dict(os.environ))
        case "steps":
            token = params["_meta"]["progressToken"]
            progress = {"progressToken": token, "progress": 1, "total": 2, "message": "half"}
            send({"method": "notifications/progress", "params": progress})
            time.sleep(0.2)
        case "announce":
            send({"method": "notifications/tools/list_changed"})
        case "sample":
            asking = {"messages": [], "maxTokens": 1}
            send({"id": "up", "method": "sampling/createMessage", "params": asking})
            return text(json.loads(sys.stdin.readline()))
        case "get":
            bookings = json.loads(Path("bookings.json").read_text())
            return text(bookings.get(args["id"]), isError=args["id"] not in bookings)
        case "write":
            Path(args["path"]).write_text(args["content"])
    return text({"args": args, "traceparent": params.get("_meta", {}).get("traceparent")})


def answer(method, params):
    match method:
        case "initialize":
            us = {"name": "upstream", "version": "1"}
            can = {"tools": {"listChanged": True}, "resources": {}, "prompts": {}}
            return {
                "result": {"protocolVersion": "2025-06-18", "capabilities": can, "serverInfo": us}
            }
        case "tools/list":
            # Two pages, and the cursor of the second is the empty string.
            tools = json.loads(Path("tools.json").read_text())
            if "cursor" in params:
                return {"result": {"tools": tools[1:]}}
            return {"result": {"tools": tools[:1], "nextCursor": ""}}
        case "tools/call":
            return call(params)
        case _:
            return {"error": {"code": -32601, "message": "no such method"}}


while line := sys.stdin.readline():
    request = json.loads(line)
    if "id" in request and "method" in request:
        send({"id": request["id"], **answer(request["method"], request.get("params") or {})})

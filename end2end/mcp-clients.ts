// The official MCP clients, behind one interface.

import { spawn } from "node:child_process";
import { EventEmitter, on, once } from "node:events";
import { join } from "node:path";
import { createInterface } from "node:readline";
import {
  type CallToolResult,
  Client,
  type Progress,
  StreamableHTTPClientTransport,
  type Tool,
} from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";
import { Client as Client1 } from "@modelcontextprotocol/sdk/client/index.js";
import { StdioClientTransport as Stdio1 } from "@modelcontextprotocol/sdk/client/stdio.js";
import { StreamableHTTPClientTransport as Http1 } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { ListRootsRequestSchema } from "@modelcontextprotocol/sdk/types.js";
import { expect } from "@playwright/test";
import { binary, type Gate } from "./gate.js";

export const OLD_PROTOCOL = "2025-11-25";
export const NEW_PROTOCOL = "2026-07-28";
export const venv = join(import.meta.dirname, "../.venv/bin");

export type Args = Record<string, unknown>;

/** How to reach a server, as written in a client's configuration file. */
export type Target =
  | { url: string; headers: Record<string, string> }
  | { command: string; args: string[]; env?: Record<string, string> };

interface Options {
  signal?: AbortSignal;
  onprogress?: (progress: Progress) => void;
}

export interface Connection {
  list(): Promise<Tool[]>;
  call(name: string, args: Args, options?: Options): Promise<CallToolResult>;
  close(): Promise<void>;
}

/** `root` is the URL of a folder that the client offers to the server. */
export type Connect = (target: Target, root: string) => Promise<Connection>;

const info = { name: "end2end", version: "1" };
const capabilities = { roots: { listChanged: true } };

export const typescript2 =
  (version: string): Connect =>
  async (target, uri) => {
    const mode = version === NEW_PROTOCOL ? "auto" : "legacy";
    const client = new Client(info, { capabilities, versionNegotiation: { mode } });
    client.setRequestHandler("roots/list", () => ({ roots: [{ uri }] }));
    await client.connect(
      "url" in target
        ? new StreamableHTTPClientTransport(new URL(target.url), {
            requestInit: { headers: target.headers },
          })
        : new StdioClientTransport({ ...target, stderr: "ignore" }),
    );
    expect(client.getNegotiatedProtocolVersion()).toBe(version);
    if (version === OLD_PROTOCOL) await client.sendRootsListChanged();
    return {
      list: async () => (await client.listTools()).tools,
      call: (name, args, options) => client.callTool({ name, arguments: args }, options),
      close: () => client.close(),
    };
  };

const typescript1: Connect = async (target, uri) => {
  const client = new Client1(info, { capabilities });
  client.setRequestHandler(ListRootsRequestSchema, () => ({ roots: [{ uri }] }));
  await client.connect(
    "url" in target
      ? new Http1(new URL(target.url), { requestInit: { headers: target.headers } })
      : new Stdio1({ ...target, stderr: "ignore" }),
  );
  await client.sendRootsListChanged();
  return {
    list: async () => (await client.listTools()).tools as Tool[],
    call: async (name, args, options) =>
      (await client.callTool({ name, arguments: args }, undefined, options)) as CallToolResult,
    close: () => client.close(),
  };
};

const python =
  (version: string): Connect =>
  async (target, root) => {
    const script = join(import.meta.dirname, "mcp_client.py");
    const argv = [
      script,
      version === NEW_PROTOCOL ? "auto" : "legacy",
      JSON.stringify(target),
      root,
    ];
    const child = spawn(join(venv, "python"), argv, { stdio: ["pipe", "pipe", "inherit"] });
    const exited = once(child, "exit");
    const replies = new EventEmitter();
    createInterface(child.stdout).on("line", (line) => {
      const reply = JSON.parse(line);
      replies.emit(String(reply.id ?? "ready"), reply);
    });
    expect(await Promise.race([once(replies, "ready"), exited])).toEqual([{ version: version }]);

    const send = (request: object) => child.stdin.write(`${JSON.stringify(request)}\n`);
    let lastId = 0;
    async function ask(request: object, { signal, onprogress }: Options = {}) {
      const id = ++lastId;
      send({ id, ...request });
      signal?.addEventListener("abort", () => send({ id, abort: true }));
      for await (const [{ progress, error, result }] of on(replies, String(id))) {
        if (error) throw Object.assign(new Error(), error);
        if (result) return result;
        onprogress?.(progress);
      }
    }
    return {
      list: async () => (await ask({})).tools,
      call: (name, args, options) => ask({ name, args }, options),
      async close() {
        child.stdin.end();
        expect(await exited).toEqual([0, null]);
      },
    };
  };

export const clients: Record<string, Connect> = {
  [`TypeScript 2, ${NEW_PROTOCOL}`]: typescript2(NEW_PROTOCOL),
  [`TypeScript 2, ${OLD_PROTOCOL}`]: typescript2(OLD_PROTOCOL),
  "TypeScript 1": typescript1,
  [`Python, ${NEW_PROTOCOL}`]: python(NEW_PROTOCOL),
  [`Python, ${OLD_PROTOCOL}`]: python(OLD_PROTOCOL),
};

/** The two entries that the manual gives for a client's file. `hold` is in seconds. */
export const transports = {
  HTTP: ({ url, token }: Gate, hold?: number): Target => ({
    url: `${url}/mcp${hold === undefined ? "" : `?hold=${hold}`}`,
    headers: { Authorization: `Bearer ${token}` },
  }),
  stdio: ({ url, token }: Gate, hold?: number): Target => ({
    command: binary,
    args: ["mcp", ...(hold === undefined ? [] : ["--hold", String(hold)])],
    env: { COUNTERSIGN_URL: url, COUNTERSIGN_TOKEN: token },
  }),
};

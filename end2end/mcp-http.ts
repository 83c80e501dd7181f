// Runs servers of the official MCP SDK over HTTP, on loopback.

import { randomUUID } from "node:crypto";
import { once } from "node:events";
import {
  createServer,
  type IncomingMessage,
  type RequestListener,
  type ServerResponse,
} from "node:http";
import type { AddressInfo } from "node:net";
import { NodeStreamableHTTPServerTransport } from "@modelcontextprotocol/node";
import type { McpServer } from "@modelcontextprotocol/server";

/** A PNG, in base64. */
export const PIXEL =
  "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg==";

export async function listen(listener: RequestListener, port = 0) {
  const server = createServer(listener).listen(port, "127.0.0.1");
  await once(server, "listening");
  const boundPort = (server.address() as AddressInfo).port;
  async function close() {
    server.close().closeAllConnections();
    await once(server, "close");
  }
  return { port: boundPort, url: `http://127.0.0.1:${boundPort}`, close };
}

/** Serves only the old protocol version, which has sessions. */
export function withSessions(build: () => McpServer, unknownSessionStatus = 404) {
  const sessions = new Map<string, NodeStreamableHTTPServerTransport>();
  return async (request: IncomingMessage, response: ServerResponse, body?: unknown) => {
    const id = request.headers["mcp-session-id"];
    if (id) {
      const known = sessions.get(String(id));
      if (known) return known.handleRequest(request, response, body);
      const error = { code: -32000, message: "No valid session" };
      response.writeHead(unknownSessionStatus, { "content-type": "application/json" });
      response.end(JSON.stringify({ jsonrpc: "2.0", id: null, error }));
      return;
    }
    const transport = new NodeStreamableHTTPServerTransport({
      sessionIdGenerator: randomUUID,
      onsessioninitialized: (id) => void sessions.set(id, transport),
      onsessionclosed: (id) => void sessions.delete(id),
    });
    await build().connect(transport);
    await transport.handleRequest(request, response, body);
  };
}

// The official MCP clients, through the gate, to the reference servers.

import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { pathToFileURL } from "node:url";
import type { CallToolResult, Progress, Tool } from "@modelcontextprotocol/client";
import { fromJsonSchema, McpServer } from "@modelcontextprotocol/server";
import { test as base, expect, type Page } from "@playwright/test";
import { type Answer, addAuthenticator, Gate } from "./gate.js";
import {
  type Args,
  type Connect,
  type Connection,
  clients,
  NEW_PROTOCOL,
  OLD_PROTOCOL,
  type Target,
  transports,
  typescript2,
  venv,
} from "./mcp-clients.js";
import { listen, PIXEL, withSessions } from "./mcp-http.js";

const bin = join(import.meta.dirname, "node_modules/.bin");
const SLOW_TOOL = "every_trigger-long-running-operation";

/** The tools that the agent's role has: some from each server. */
const ROLE_TOOLS = [
  "every_get-annotated-message",
  "every_get-resource-links",
  "every_get-structured-content",
  "every_get-tiny-image",
  SLOW_TOOL,
  "fs_edit_file",
  "fs_list_allowed_directories",
  "fs_read_media_file",
  "fs_read_text_file",
  "fs_write_file",
  "git_git_create_branch",
  "git_git_log",
  "git_git_show",
];

const ROUTES = `
  [[routes]]
  name = "files"
  tools = ["fs_edit_file", "fs_write_file"]
  control = "approve"

  [[routes]]
  name = "only waits"
  tools = ["${SLOW_TOOL}"]
  control = "allow"`;

/** The calls to compare. Each has a piece of its result, so that two equal failures do not pass. */
const calls = (work: string): [string, Args, string][] => [
  ["fs_read_text_file", { path: join(work, "notes.txt") }, "Grüße 🌍"],
  ["fs_read_media_file", { path: join(work, "pixel.png") }, PIXEL],
  ["fs_read_text_file", { path: join(work, "absent.txt") }, "ENOENT"],
  ["git_git_log", { repo_path: work }, "Begin"],
  ["git_git_show", { repo_path: work, revision: "absent" }, '"isError":true'],
  ["every_get-tiny-image", {}, '"type":"image"'],
  ["every_get-structured-content", { location: "Chicago" }, '"structuredContent":{'],
  ["every_get-resource-links", { count: 3 }, '"type":"resource_link"'],
  ["every_get-annotated-message", { messageType: "success", includeImage: true }, '"priority":0.7'],
];

const git = (cwd: string, ...words: string[]) =>
  execFileSync("git", words, { cwd, env: { PATH: process.env.PATH }, stdio: "pipe" }).toString();

const servers = (work: string) => ({
  every: { command: join(bin, "mcp-server-everything"), args: ["stdio"] },
  fs: { command: join(bin, "mcp-server-filesystem"), args: [work] },
  git: { command: join(venv, "mcp-server-git"), args: ["--repository", work] },
});

const textOf = ({ content }: CallToolResult) =>
  content.map((block) => (block.type === "text" ? block.text : "")).join("");

const answerOf = (result: CallToolResult) => result._meta?.["countersign/answer"] as Answer;

/** Returns a result without the fields that the new protocol version adds to every result. */
function withoutProtocolFields({ resultType: _, _meta, ...result }: CallToolResult) {
  const { "io.modelcontextprotocol/serverInfo": _server, ...meta } = _meta ?? {};
  return { ...result, meta };
}

const definition = ({ name, title, description, inputSchema, outputSchema }: Tool) => ({
  name,
  title,
  description,
  inputSchema,
  // The gate adds a property for its own notes.
  outputSchema: outputSchema && {
    ...outputSchema,
    properties: { ...(outputSchema.properties as object), countersign: undefined },
  },
});

/** Returns what a client gets from the three servers, either directly or through the gate. */
async function callEveryServer(work: string, call: Connection["call"]) {
  const results = [];
  for (const [name, args, piece] of calls(work)) {
    const result = await call(name, args);
    expect(JSON.stringify(result)).toContain(piece);
    results.push(withoutProtocolFields(result));
  }
  const steps: Progress[] = [];
  // The gate would answer an identical call with the earlier result, and no progress.
  const args = { duration: 0.3, steps: 6, salt: Math.random() };
  results.push(
    withoutProtocolFields(await call(SLOW_TOOL, args, { onprogress: (step) => steps.push(step) })),
  );
  // Even with no gate, a client may drop the steps that it reads together with the result.
  return { results, steps: steps.slice(0, 2) };
}

/** Starts a call that needs approval, and reads its card's URL from the progress messages. */
async function startHeldCall(client: Connection, name: string, args: Args, signal?: AbortSignal) {
  return new Promise<{ url: string; result: Promise<CallToolResult> }>((resolve, reject) => {
    const onprogress = ({ message }: Progress) => {
      const url = message?.match(/http\S+/)?.[0];
      if (url) resolve({ url, result });
    };
    const result = client.call(name, args, { signal, onprogress });
    result.then((early) => reject(new Error(`Not held: ${textOf(early)}`)), reject);
  });
}

async function approve(page: Page, url: string) {
  if (page.url() !== url) await page.goto(url);
  const button = page.getByRole("button", { name: "Approve" });
  await button.click();
  await expect(button).toBeHidden();
}

async function statusAt(gate: Gate, card: string) {
  const headers = { authorization: `Bearer ${gate.token}`, connection: "close" };
  const answer = await fetch(card.replace("/actions/", "/v1/actions/"), { headers });
  return (await answer.json()).status;
}

interface Shared {
  /** The git repository that the servers work on. */
  work: string;
  /** The root that every client offers. */
  elsewhere: string;
  gate: Gate;
  admin: Page;
  direct: { tools: ReturnType<typeof definition>[] } & Awaited<ReturnType<typeof callEveryServer>>;
}

interface Fixtures {
  open: (connect: Connect, target: Target) => Promise<Connection>;
}

async function inFolder(use: (folder: string) => Promise<void>) {
  const folder = realpathSync(mkdtempSync(join(tmpdir(), "countersign-mcp-")));
  await use(folder);
  rmSync(folder, { recursive: true });
}

// The tests share one gate, since its servers take seconds to start.
const test = base.extend<Fixtures, Shared>({
  work: [
    ({ playwright: _ }, use) =>
      inFolder((work) => {
        writeFileSync(join(work, "notes.txt"), 'Grüße 🌍\r\n\t"quoted" \\ \u2028\n');
        writeFileSync(join(work, "pixel.png"), PIXEL, "base64");
        git(work, "init");
        git(work, "add", ".");
        git(work, "-c", "user.name=A", "-c", "user.email=a@example.test", "commit", "-m", "Begin");
        writeFileSync(join(work, ".env"), "hunter2");
        return use(work);
      }),
    { scope: "worker" },
  ],
  elsewhere: [({ playwright: _ }, use) => inFolder(use), { scope: "worker" }],
  gate: [
    async ({ work }, use) => {
      const gate = await Gate.init(servers(work));
      const policy = join(gate.folder, "policy.toml");
      const draft = readFileSync(policy, "utf8");
      writeFileSync(
        policy,
        draft.replace(/^tools = .*/m, `tools = ${JSON.stringify(ROLE_TOOLS)}`) + ROUTES,
      );
      await gate.serve();
      await use(gate);
      await gate.remove();
    },
    { scope: "worker" },
  ],
  admin: [
    async ({ browser, gate }, use) => {
      const page = await browser.newPage();
      await addAuthenticator(page);
      await gate.enrol(page, "first", "admin");
      await use(page);
      await page.close();
    },
    { scope: "worker" },
  ],
  direct: [
    async ({ work }, use) => {
      const tools: Shared["direct"]["tools"] = [];
      const routes = new Map<string, [Connection, string]>();
      const opened = await Promise.all(
        Object.entries(servers(work)).map(async ([prefix, target]) => {
          const client = await typescript2(OLD_PROTOCOL)(target, pathToFileURL(work).href);
          for (const tool of await client.list()) {
            tools.push(definition({ ...tool, name: `${prefix}_${tool.name}` }));
            routes.set(`${prefix}_${tool.name}`, [client, tool.name]);
          }
          return client;
        }),
      );
      const seen = await callEveryServer(work, (name, args, options) => {
        const route = routes.get(name);
        if (!route) throw new Error(`No server has ${name}`);
        return route[0].call(route[1], args, options);
      });
      await Promise.all(opened.map((client) => client.close()));
      expect(seen.steps).toHaveLength(2);
      await use({ tools, ...seen });
    },
    { scope: "worker" },
  ],
  open: async ({ elsewhere }, use) => {
    const opened: Connection[] = [];
    await use(async (connect, target) => {
      const client = await connect(target, pathToFileURL(elsewhere).href);
      opened.push(client);
      // A client checks results against their output schemas only once it has listed the tools.
      await client.list();
      return client;
    });
    await Promise.all(opened.map((client) => client.close()));
  },
});

for (const [name, connect] of Object.entries(clients)) {
  for (const [transport, targetFor] of Object.entries(transports)) {
    const label = `${name} ${transport}`.replace(/\W+/g, "-");

    test.describe(`${name} over ${transport}`, () => {
      test("gets the servers' results and the gate's answers", async ({
        gate,
        work,
        direct,
        open,
      }) => {
        const client = await open(connect, targetFor(gate, 0));

        await test.step("the list is the role's", async () => {
          const theirs = ROLE_TOOLS.map((name) => direct.tools.find((tool) => tool.name === name));
          expect((await client.list()).map(definition)).toEqual(theirs);
          await expect(client.call("every_get-sum", { a: 1, b: 2 })).rejects.toMatchObject({
            code: -32602,
          });
        });

        await test.step("results are those of a direct call", async () => {
          const { results, steps } = direct;
          expect(await callEveryServer(work, client.call)).toEqual({ results, steps });
        });

        await test.step("denied and pending are results", async () => {
          const refused: [string, Args, string, hasSchema: boolean][] = [
            ["fs_read_text_file", { path: join(work, ".env") }, "denied", true],
            ["git_git_log", { repo_path: join(work, ".ssh") }, "denied", false],
            ["fs_write_file", { path: join(work, label), content: "" }, "needs_approval", true],
            [
              "git_git_create_branch",
              { repo_path: work, branch_name: label },
              "needs_approval",
              false,
            ],
          ];
          for (const [tool, args, status, hasSchema] of refused) {
            const result = await client.call(tool, args);
            const answer = answerOf(result);
            expect([result.isError, answer.status]).toEqual([true, status]);
            expect(textOf(result)).toContain(status === "denied" ? answer.message : answer.url);
            expect(result.structuredContent).toEqual(
              hasSchema ? undefined : { ...answer, countersign: textOf(result) },
            );
            // Cancel the action, because its hold on the path would block the other clients' runs.
            await gate.post(`/${answer.id}/cancel`, {});
          }
          expect(git(work, "branch", "--list", label) + git(work, "status", "-s", label)).toBe("");
        });

        await test.step("its roots do not reach the filesystem server", async () => {
          const allowed = await client.call("fs_list_allowed_directories", {});
          expect(textOf(allowed)).toBe(`Allowed directories:\n${work}`);
        });
      });

      test("a held call runs once, and an aborted one does not", async ({
        gate,
        work,
        admin,
        open,
      }) => {
        const client = await open(connect, targetFor(gate));
        const [left, kept] = [join(work, `${label}-left`), join(work, `${label}-kept`)];
        for (const path of [left, kept]) writeFileSync(path, "runs:\n");
        const count = (path: string) => ({ path, edits: [{ oldText: ":", newText: ":I" }] });

        const abort = new AbortController();
        const aborted = await startHeldCall(client, "fs_edit_file", count(left), abort.signal);
        abort.abort();
        await expect(aborted.result).rejects.toThrow(/abort/i);
        await approve(admin, aborted.url);

        const held = await startHeldCall(client, "fs_edit_file", count(kept));
        expect(readFileSync(kept, "utf8")).toBe("runs:\n");
        await approve(admin, held.url);
        expect((await held.result).structuredContent).toEqual({
          content: expect.stringContaining("+runs:I\n"),
        });
        expect(readFileSync(kept, "utf8")).toBe("runs:I\n");

        // The aborted call was approved first, so it would have run by now if it were going to.
        expect(await statusAt(gate, aborted.url)).toBe("approved");
        expect(readFileSync(left, "utf8")).toBe("runs:\n");
        await client.call("fs_edit_file", count(left));
        expect(readFileSync(left, "utf8")).toBe("runs:I\n");
      });
    });
  }
}

test("without the gate, a client's roots do replace the server's", async ({
  work,
  elsewhere,
  open,
}) => {
  const client = await open(typescript2(OLD_PROTOCOL), servers(work).fs);
  const allowed = async () => textOf(await client.call("list_allowed_directories", {}));
  await expect.poll(allowed).toBe(`Allowed directories:\n${elsewhere}`);
});

/** Returns the old and the new file as the card shows them. The card must show the whole file. */
async function readDiffSides(page: Page) {
  await expect(page.locator(".line.added").first()).toBeVisible();
  const lines = await page.locator(".line").evaluateAll((all) =>
    all.map((line) => ({
      kind: line.className,
      text: line.querySelector("code")?.textContent ?? line.textContent,
    })),
  );
  const side = (without: string) =>
    lines
      .map(({ kind, text }, index) => {
        if (kind === without || kind === "line gap") return "";
        return lines[index + 1]?.text?.startsWith("No line feed") ? text : `${text}\n`;
      })
      .join("");
  return { before: side("line added"), after: side("line removed") };
}

const edits = (...pairs: [string, string][]) => ({
  edits: pairs.map(([oldText, newText]) => ({ oldText, newText })),
});

const changes: [title: string, before: string | undefined, args: Args][] = [
  ["replacement patterns", "a\nprice\nz\n", edits(["price", "$& $1 $$ $` $' \\1"])],
  [
    "edits that build on each other",
    "a\nb\nc\n",
    edits(["a\n", "x\ny\n"], ["y\nb", "é "], ["c\n", ""]),
  ],
  ["an edit with no final line feed", "a\nb", edits(["b", "c\n\td"])],
  ["an edit that adds the final line feed", "a\nb", edits(["b", "b\n"])],
  ["a write that drops the final line feed", "a\nb\n", { content: "a\n$&\nb" }],
  ["a new file", undefined, { content: "a\n\n  b\n" }],
];

for (const [title, before, args] of changes) {
  test(`the card's diff is what the server writes: ${title}`, async ({
    gate,
    work,
    admin,
    open,
  }) => {
    const client = await open(typescript2(NEW_PROTOCOL), transports.HTTP(gate));
    const path = join(work, title);
    if (before) writeFileSync(path, before);
    const tool = "edits" in args ? "fs_edit_file" : "fs_write_file";
    const { url, result } = await startHeldCall(client, tool, { path, ...args });
    await admin.goto(url);
    const shown = await readDiffSides(admin);
    await approve(admin, url);
    expect((await result).isError).toBeFalsy();
    expect(shown).toEqual({ before: before ?? "", after: readFileSync(path, "utf8") });
  });
}

/** Starts a server with sessions, behind its own gate. Records the calls that arrive and that run. */
async function startLedger(unknownSessionStatus = 404) {
  const [arrived, ran]: [string[], string[]] = [[], []];
  function build() {
    const server = new McpServer({ name: "ledger", version: "1" });
    const inputSchema = fromJsonSchema<{ entry: string }>({
      type: "object",
      properties: { entry: { type: "string" } },
    });
    server.registerTool("book", { inputSchema }, async ({ entry }) => {
      ran.push(entry);
      if (entry === "crash") await restart();
      return { content: [{ type: "text", text: `Booked ${entry}` }] };
    });
    return server;
  }
  function start(port?: number) {
    const handle = withSessions(build, unknownSessionStatus);
    return listen(async (request, response) => {
      const body = request.method === "POST" ? await json(request) : undefined;
      const { method, params } = (body ?? {}) as { method?: string; params?: { arguments: Args } };
      if (method === "tools/call") arrived.push(String(params?.arguments.entry));
      await handle(request, response, body);
    }, port);
  }
  let server = await start();
  async function restart() {
    await server.close();
    server = await start(server.port);
  }
  const gate = await Gate.init({ ledger: { type: "http", url: `${server.url}/mcp` } });
  const route = `\n[[routes]]\nname = "entries"\ntools = ["ledger_book"]\ncontrol = "allow"\n`;
  writeFileSync(join(gate.folder, "policy.toml"), route, { flag: "a" });
  await gate.serve();
  const client = await typescript2(NEW_PROTOCOL)(transports.HTTP(gate), "file:///");
  async function close() {
    await client.close();
    await gate.remove();
    await server.close();
  }
  return {
    arrived,
    ran,
    restart,
    close,
    book: (entry: string) => client.call("ledger_book", { entry }),
  };
}

for (const unknownSessionStatus of [404, 400]) {
  test(`a server with sessions restarts between calls, and answers ${unknownSessionStatus}`, async () => {
    const { arrived, ran, restart, close, book } = await startLedger(unknownSessionStatus);
    try {
      expect(textOf(await book("a"))).toBe("Booked a");
      await restart();
      // The gate may learn of the restart only from this call.
      const first = await book("b");
      if (first.isError) expect(answerOf(first), textOf(first)).toMatchObject({ status: "failed" });
      expect(textOf(await book("c"))).toBe("Booked c");
      expect(ran).toEqual(first.isError ? ["a", "c"] : ["a", "b", "c"]);
      expect(arrived).toEqual([...new Set(arrived)]);
    } finally {
      await close();
    }
  });
}

test("a server with sessions restarts during a call, which is never sent again", async () => {
  const { arrived, close, book } = await startLedger();
  try {
    const lost = answerOf(await book("crash"));
    expect(lost.status).toBe("unknown");
    expect(textOf(await book("a"))).toBe("Booked a");
    expect(answerOf(await book("crash"))).toMatchObject({ id: lost.id, status: "unknown" });
    expect(arrived).toEqual(["crash", "a"]);
  } finally {
    await close();
  }
});

test("the progress that comes just before a result is not lost", async ({ gate }) => {
  // Use plain HTTP, because the clients themselves may drop that progress.
  const headers = {
    authorization: `Bearer ${gate.token}`,
    accept: "application/json, text/event-stream",
    "content-type": "application/json",
    connection: "close",
  };
  for (let id = 0; id < 20; id++) {
    const params = {
      name: SLOW_TOOL,
      arguments: { duration: 0, steps: 3, salt: id },
      _meta: { progressToken: id },
    };
    const body = JSON.stringify({ jsonrpc: "2.0", id, method: "tools/call", params });
    const answer = await fetch(`${gate.url}/mcp`, { method: "POST", headers, body });
    expect((await answer.text()).match(/(?<="progress":)\d/g)).toEqual(["1", "2", "3"]);
  }
});

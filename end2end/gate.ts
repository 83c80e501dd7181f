// Fixtures: the real binary, and Chromium with a virtual authenticator.

import { type ChildProcess, execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { test as base, expect, type Page } from "@playwright/test";

export const binary =
  process.env.COUNTERSIGN ?? join(import.meta.dirname, "../target/debug/countersign");

export interface Answer {
  id: string;
  status: string;
  reason: string | null;
  message: string;
  url: string;
  envelope_hash: string;
}

/** Starts a command that keeps running, and waits until it has printed `ready`. */
async function start(folder: string, command: string[], ready: RegExp) {
  const child = spawn(binary, command, { cwd: folder });
  let output = "";
  await new Promise((resolve, reject) => {
    for (const stream of [child.stdout, child.stderr]) {
      stream.on("data", (chunk) => {
        output += chunk;
        if (ready.test(output)) resolve(output);
      });
    }
    child.on("exit", () => reject(new Error(output)));
  });
  return { child, output: () => output };
}

async function stop(child: ChildProcess) {
  child.kill();
  const [code] = await once(child, "exit");
  expect(code).toBe(0);
}

async function freePort() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address() as AddressInfo;
  await once(server.close(), "close");
  return port;
}

/** A gate from `countersign init`, with one agent. */
export class Gate {
  readonly token: string;
  #server?: ChildProcess;

  private constructor(
    readonly url: string,
    readonly folder: string,
    role: string,
  ) {
    this.token = this.run("agents", "add", "bot", "--role", role);
  }

  /** With `mcpServers`, it is drafted from a client's file that has them. */
  static async init(mcpServers?: object) {
    const url = `http://localhost:${await freePort()}`;
    const cwd = mkdtempSync(join(tmpdir(), "countersign-browser-"));
    if (mcpServers) writeFileSync(join(cwd, "client.json"), JSON.stringify({ mcpServers }));
    const from = mcpServers ? ["--from-mcp", "client.json"] : [];
    // It must not block, since those servers may be in this process.
    await promisify(execFile)(binary, ["init", "--public-url", url, ...from], { cwd });
    return new Gate(url, cwd, mcpServers ? "agent" : "coder");
  }

  run(...command: string[]) {
    return execFileSync(binary, command, { cwd: this.folder, stdio: "pipe" }).toString().trim();
  }

  async serve() {
    this.#server = (await start(this.folder, ["serve"], /listening on/)).child;
  }

  async stop() {
    if (this.#server) await stop(this.#server);
    this.#server = undefined;
  }

  async remove() {
    await this.stop();
    rmSync(this.folder, { recursive: true });
  }

  async enrol(page: Page, name: string, role: string) {
    await enrol(page, this.run("people", "invite", name, "--role", role));
  }

  async post(path: string, body: object): Promise<Answer> {
    const headers = { authorization: `Bearer ${this.token}`, connection: "close" };
    const request = { method: "POST", headers, body: JSON.stringify(body) };
    return (await fetch(`${this.url}/v1/actions${path}`, request)).json();
  }

  write(path: string, content: string, more: object = {}) {
    return this.post("", { tool: "repo_write", args: { path, content }, ...more });
  }

  commit({ id, envelope_hash }: Answer) {
    return this.post(`/${id}/commit`, { envelope_hash });
  }
}

/** Gives the page a passkey device. The result turns the person's verification on and off. */
export async function addAuthenticator(page: Page) {
  const session = await page.context().newCDPSession(page);
  await session.send("WebAuthn.enable");
  const { authenticatorId } = await session.send("WebAuthn.addVirtualAuthenticator", {
    options: {
      protocol: "ctap2",
      transport: "internal",
      hasResidentKey: true,
      hasUserVerification: true,
      isUserVerified: true,
    },
  });
  return (isUserVerified: boolean) =>
    session.send("WebAuthn.setUserVerified", { authenticatorId, isUserVerified });
}

export async function enrol(page: Page, link: string) {
  await page.goto(link);
  await page.getByRole("button", { name: "Create passkey" }).click();
  await expect(page.getByRole("button", { name: "Sign out" })).toBeVisible();
}

interface Fixtures {
  /** Takes the place of the policy that `init` writes. */
  policy: string | undefined;
  gate: Gate;
  demo: { link: string; files: string; output: () => string };
  setVerified: Awaited<ReturnType<typeof addAuthenticator>>;
}

export const test = base.extend<Fixtures>({
  // Every test also fails on a script error, or on anything that the content policy blocks.
  setVerified: [
    async ({ page }, use) => {
      const faults: string[] = [];
      page.on("pageerror", (error) => faults.push(error.message));
      page.on("console", (line) => {
        if (/Content Security Policy|WASM function/.test(line.text())) faults.push(line.text());
      });
      await use(await addAuthenticator(page));
      expect(faults).toEqual([]);
    },
    { auto: true },
  ],
  policy: [undefined, { option: true }],
  gate: async ({ page: _, policy }, use) => {
    const gate = await Gate.init();
    if (policy) writeFileSync(join(gate.folder, "policy.toml"), policy);
    await gate.serve();
    await use(gate);
    await gate.remove();
  },
  demo: async ({ page: _ }, use) => {
    const { child, output } = await start(tmpdir(), ["demo", "--port", "0"], /Ctrl-C/);
    const [, link = "", files = ""] = output().match(/(http\S+).* files in (\S+)/s) ?? [];
    await use({ link, files, output });
    await stop(child);
  },
});

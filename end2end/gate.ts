// Fixtures and helpers for the browser tests: the real binary, and Chromium with a virtual authenticator.

import { type ChildProcess, execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { promisify } from "node:util";
import { test as base, expect, type Locator, type Page } from "@playwright/test";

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
async function start(folder: string, command: string[], ready: RegExp, env = process.env) {
  const child = spawn(binary, command, { cwd: folder, env });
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

/** A gate that `countersign init` has set up in a temporary folder, with one agent named `bot`. */
export class Gate {
  token: string;
  readonly env = { ...process.env };
  #server?: ChildProcess;

  private constructor(
    readonly url: string,
    readonly folder: string,
    role: string,
  ) {
    this.token = this.run("agents", "add", "bot", "--role", role);
  }

  /** Sets up a gate. With `mcpServers`, its configuration is generated from an MCP client's file. */
  static async init(mcpServers?: object) {
    const url = `http://localhost:${await freePort()}`;
    const cwd = mkdtempSync(join(tmpdir(), "countersign-browser-"));
    if (mcpServers) writeFileSync(join(cwd, "client.json"), JSON.stringify({ mcpServers }));
    const from = mcpServers ? ["--from-mcp", "client.json"] : [];
    // Do not block, because the MCP servers that `init` contacts may run in this process.
    await promisify(execFile)(binary, ["init", "--public-url", url, ...from], { cwd });
    return new Gate(url, cwd, mcpServers ? "agent" : "coder");
  }

  /** Runs a `countersign` command, and returns what it prints. */
  run(...command: string[]) {
    return execFileSync(binary, command, { cwd: this.folder, stdio: "pipe" }).toString().trim();
  }

  async serve() {
    this.#server = (await start(this.folder, ["serve"], /listening on/, this.env)).child;
  }

  async stop() {
    if (this.#server) await stop(this.#server);
    this.#server = undefined;
  }

  signal(name: NodeJS.Signals) {
    this.#server?.kill(name);
  }

  async remove() {
    await this.stop();
    rmSync(this.folder, { recursive: true });
  }

  async enrol(page: Page, name: string, role: string) {
    await enrol(page, this.run("people", "invite", name, "--role", role));
  }

  /** Enrols someone in a new browser, has the page `admin` confirm them, and returns their page. */
  async addColleague(admin: Page, name: string, role: string) {
    const page = await newBrowser(admin);
    await this.enrol(page, name, role);
    await admin.goto(`${this.url}/people`);
    await pressByKeyboard(button(admin, `Confirm ${name}`));
    await expect(admin.getByRole("region", { name })).not.toContainText(
      "asks for these permissions",
    );
    return page;
  }

  /** Posts to `/v1/actions` plus `path`, as the agent. */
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

/** Gives the page a virtual passkey device. Returns its id, and the session that controls it. */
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
  return { session, authenticatorId };
}

/** Opens a browser for another person, with its own cookies and passkeys. It closes with `page`. */
export async function newBrowser(page: Page) {
  const context = await page.context().browser()?.newContext();
  if (!context) throw new Error("the page has no browser");
  page.on("close", () => context.close());
  const other = await context.newPage();
  await addAuthenticator(other);
  return other;
}

/** Reaches a control by Tab alone, and presses a key on it. */
export async function pressByKeyboard(control: Locator, key = "Enter") {
  await expect(control).toBeEnabled();
  for (
    let presses = 0;
    !(await control.evaluate((element) => element === document.activeElement));
    presses++
  ) {
    expect(presses, "Tab never reaches the control").toBeLessThan(150);
    await control.page().keyboard.press("Tab");
  }
  await control.page().keyboard.press(key);
}

/** Replaces a field's text by keyboard alone. */
export async function typeInto(field: Locator, text: string) {
  await pressByKeyboard(field, "Control+a");
  await field.page().keyboard.type(text);
}

export function button(within: Page | Locator, name: string) {
  return within.getByRole("button", { name });
}

/** Returns the part of the open card that shows the action's status and how it came about. */
export function outcome(page: Page) {
  return page.locator(".decision").getByRole("status");
}

/** Waits until the open card shows `status`, spelled as in the API. */
export async function expectStatus(page: Page, status: string) {
  await expect(outcome(page).locator(".outcome")).toContainClass(status);
}

/** Follows an enrolment link, and creates a passkey. */
export async function enrol(page: Page, link: string) {
  await page.goto(link);
  await pressByKeyboard(button(page, "Create passkey"));
  await expect(page.getByRole("button", { name: "Sign out" })).toBeVisible();
}

interface Fixtures {
  /** Replaces the policy that `init` writes. */
  policy: string | undefined;
  gate: Gate;
  demo: { link: string; files: string; output: () => string };
  /** The virtual passkey device of `page`. */
  authenticator: Awaited<ReturnType<typeof addAuthenticator>>;
  /** Sets whether the person passes the device's check, such as a fingerprint. */
  setVerified: (isUserVerified: boolean) => Promise<unknown>;
}

export const test = base.extend<Fixtures>({
  // Every test also fails on a script error, or on anything that the Content Security Policy blocks.
  authenticator: [
    async ({ page }, use) => {
      const errors: string[] = [];
      page.on("pageerror", (error) => errors.push(error.message));
      page.on("console", (line) => {
        if (/Content Security Policy|WASM function/.test(line.text())) errors.push(line.text());
      });
      await use(await addAuthenticator(page));
      expect(errors).toEqual([]);
    },
    { auto: true },
  ],
  setVerified: ({ authenticator: { session, authenticatorId } }, use) =>
    use((isUserVerified) =>
      session.send("WebAuthn.setUserVerified", { authenticatorId, isUserVerified }),
    ),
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

// The Python recipes, through the real frameworks, with a scripted model.

import { execFile } from "node:child_process";
import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect } from "@playwright/test";
import { type Gate, test } from "./gate.js";

const root = join(import.meta.dirname, "..");

// The schema and the route both fail on a call whose defaults and conversions are not yet applied.
test.use({
  policy: `
    [tools.refund]
    class = "external"
    resources = { customer = "name" }
    schema = { required = ["amount", "currency"], properties.amount.type = "integer" }

    [roles.coder]
    tools = ["refund"]
    write = ["name:cus_*"]

    [[routes]]
    name = "small refunds"
    tools = ["refund"]
    when = "args.amount <= 20 && args.currency == 'EUR'"
    control = "allow"`,
});

const refund = (customer: string, amount: number | string) =>
  `{"customer": "${customer}", "amount": ${amount}}`;

async function listen(listener: RequestListener) {
  const server = createServer(listener).listen(0, "127.0.0.1").unref();
  await once(server, "listening");
  return { server, url: `http://127.0.0.1:${(server.address() as AddressInfo).port}` };
}

/** Runs the agent to its end. Its proxy must see neither the gate's token nor any telemetry. */
async function runAgent(gate: Pick<Gate, "url" | "token">, ...command: string[]) {
  let proxied = 0;
  const proxy = await listen(() => {});
  proxy.server.on("connection", (socket) => {
    proxied += 1;
    socket.destroy();
  });
  const env = {
    PYTHONPATH: join(root, "recipes"),
    COUNTERSIGN_URL: gate.url,
    COUNTERSIGN_TOKEN: gate.token,
    ALL_PROXY: proxy.url,
  };
  const { stdout, stderr } = await promisify(execFile)(
    join(root, ".venv/bin/python"),
    [join(root, "recipes/tests/scripted_agent.py"), ...command],
    { env, timeout: test.info().timeout },
  );
  proxy.server.close();
  expect(proxied).toBe(0);
  const { ran, told }: Record<"ran" | "told", string[]> = JSON.parse(stdout);
  return { ran, told, reported: stderr.match(/(?<=actions\/)[\w-]+(?=\/outcome)/g) ?? [] };
}

/** Returns the status and result that the gate has recorded for each action. */
function outcomes(gate: Gate, ids: string[]) {
  const headers = { authorization: `Bearer ${gate.token}`, connection: "close" };
  return Promise.all(
    ids.map(async (id) => {
      const answer = await fetch(`${gate.url}/v1/actions/${id}`, { headers });
      const { status, result } = await answer.json();
      return [status, result];
    }),
  );
}

for (const framework of ["langchain", "langchain-async", "openai-agents"]) {
  test.describe(framework, () => {
    test("allowed calls run and are reported, though they share an id", async ({ gate }) => {
      const script = [refund("cus_1", 5), refund("cus_1", 5), refund("cus_closed", 6)];
      const { ran, told, reported } = await runAgent(gate, framework, ...script);
      expect(ran).toEqual(["cus_1 5 EUR", "cus_1 5 EUR", "cus_closed 6 EUR"]);
      expect(told).toEqual(["Refunded 5", "Refunded 5", expect.stringMatching(/error/i)]);
      expect(await outcomes(gate, reported)).toEqual([
        ["succeeded", "Refunded 5"],
        ["succeeded", "Refunded 5"],
        ["failed", "RuntimeError('the account is closed')"],
      ]);
    });

    test("the gate evaluates what the tool would get, and the model is told", async ({ gate }) => {
      const { ran, told } = await runAgent(
        gate,
        framework,
        refund("staff_1", 5),
        `{"customer": "cus_1", "amount": 5, "customer": "staff_1"}`,
        refund("cus_1", `"many"`),
        refund("cus_1", "18446744073709551617"),
        `{"customer": "staff_1", "amount": "7", "customer": "cus_2"}`,
      );
      expect(ran).toEqual(["cus_2 7 EUR"]);
      expect(told).toEqual([
        expect.stringMatching(/may not.*staff_1.*Do not repeat/s),
        expect.stringMatching(/may not.*staff_1/),
        expect.stringMatching(/Correct the arguments.*amount/s),
        expect.stringContaining("no verdict: HTTP 4"),
        "Refunded 7",
      ]);
    });

    test("an approved call runs once, even if it is resumed", async ({ page, gate }) => {
      // This number is too large for a double to hold exactly.
      const amount = "9007199254740993";
      await gate.enrol(page, "first", "admin");
      const agent = runAgent(gate, framework, "--resume", refund("cus_1", amount));
      await page.getByRole("listitem").getByRole("link", { name: "refund" }).click();
      await expect(page.getByRole("article")).toContainText(amount);
      await expect(page.getByRole("article")).toContainText("EUR");
      await page.getByRole("button", { name: "Approve" }).click();

      const { ran, told, reported } = await agent;
      expect(ran).toEqual([`cus_1 ${amount} EUR`]);
      expect(told).toEqual([
        `Refunded ${amount}`,
        expect.stringContaining(`Do not repeat it.\nResult: "Refunded ${amount}"`),
      ]);
      expect(await outcomes(gate, reported)).toEqual([["succeeded", `Refunded ${amount}`]]);
    });

    test("a rejected call does not run", async ({ page, gate }) => {
      await gate.enrol(page, "first", "admin");
      const agent = runAgent(gate, framework, refund("cus_1", 500));
      await page.getByRole("listitem").getByRole("link", { name: "refund" }).click();
      await expect(page.getByRole("button", { name: "Approve" })).toBeEnabled();
      await page.getByRole("textbox", { name: "Reason" }).fill("Already paid");
      await page.getByRole("button", { name: "Reject" }).click();

      const { ran, told } = await agent;
      expect(ran).toEqual([]);
      expect(told).toEqual([expect.stringMatching(/rejected.*Already paid.*Tell the user/s)]);
    });

    test("with the gate down, nothing runs", async ({ gate }) => {
      const allowed = { tool: "refund", args: { customer: "cus_1", amount: 5, currency: "EUR" } };
      expect((await gate.post("", allowed)).status).toBe("released");
      await gate.stop();
      const { ran, told } = await runAgent(gate, framework, refund("cus_1", 5));
      expect(ran).toEqual([]);
      expect(told).toEqual([expect.stringContaining("no verdict")]);
    });
  });
}

test("only a valid answer releases a call, and a lost report hides no result", async () => {
  const valid = { id: "1", next: "report", message: "", url: "", envelope_hash: "", result: null };
  const release = (execute: unknown) => JSON.stringify({ ...valid, execute });
  const answers: [number, string][] = [
    [200, "<h1>Sign in</h1>"],
    [200, release("true")],
    [503, release(true)],
    [200, release(false)],
    [200, release(true)],
  ];
  const script = answers.map((_, amount) => refund("cus_1", amount));
  const { server, url } = await listen((_, response) => {
    const [status, body] = answers.shift() ?? [503, ""];
    response.writeHead(status).end(body);
  });
  const { ran, told } = await runAgent({ url, token: "any" }, "langchain", ...script);
  server.close();
  expect(ran).toEqual(["cus_1 4 EUR"]);
  expect(told.slice(3)).toEqual([expect.stringContaining("may have taken effect"), "Refunded 4"]);
});

// The MCP conformance suite, against one server directly and through the gate.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { type RequestListener, request as send } from "node:http";
import { join } from "node:path";
import {
  localhostHostValidation,
  localhostOriginValidation,
  toNodeHandler,
} from "@modelcontextprotocol/node";
import { createMcpHandler, type McpHttpHandler } from "@modelcontextprotocol/server";
import { expect, test } from "@playwright/test";
import { fixture } from "./conformance-server.js";
import { Gate } from "./gate.js";
import { NEW_PROTOCOL, OLD_PROTOCOL } from "./mcp-clients.js";
import { listen, withSessions } from "./mcp-http.js";

const suite = join(import.meta.dirname, "node_modules/.bin/conformance");
const manual = join(import.meta.dirname, "../docs/mcp.md");

/** Serves the fixture in one protocol version, so that the gate uses that version on both sides. */
function serve(version: string, prefix: string) {
  const build = fixture(prefix, () => stateless.notify);
  const stateless: McpHttpHandler = createMcpHandler(build, { legacy: "reject" });
  const handle = version === NEW_PROTOCOL ? toNodeHandler(stateless) : withSessions(build);
  const guards = [localhostHostValidation(), localhostOriginValidation()];
  return listen((request, response) => {
    if (guards.every((guard) => guard(request, response))) void handle(request, response);
  });
}

/** The suite cannot send a token. Everything else, the `Host` included, passes as it came. */
const withToken =
  (gate: Gate): RequestListener =>
  (request, response) => {
    const headers = { ...request.headers, authorization: `Bearer ${gate.token}` };
    const onward = send(
      `${gate.url}/mcp`,
      { method: request.method, headers, agent: false },
      (answer) => {
        response.writeHead(answer.statusCode ?? 502, answer.headers).flushHeaders();
        answer.pipe(response);
      },
    );
    onward.on("error", () => response.destroy());
    response.on("close", () => onward.destroy());
    request.pipe(onward);
  };

interface Check {
  scenario: string;
  id: string;
  status: string;
}

async function run(version: string, url: string, name: string): Promise<Check[]> {
  const output = test.info().outputPath(name);
  const argv = ["server", "--url", `${url}/mcp`, "--requirements", version, "--output-dir", output];
  // The suite exits with 1 if any check fails, so read its reports and ignore its exit code.
  await once(spawn(suite, argv, { stdio: ["ignore", "ignore", "inherit"] }), "exit");
  const checks = readdirSync(output).flatMap((folder) => {
    const scenario = folder.replace(/^server-|-\d{4}-\d\d-\d\dT.*/g, "");
    const report: Check[] = JSON.parse(readFileSync(join(output, folder, "checks.json"), "utf8"));
    return report.map(({ id, status }) => ({ scenario, id, status }));
  });
  // The fixture lacks that extension, so there is nothing to compare.
  return checks.filter(({ scenario }) => !scenario.startsWith("tasks-"));
}

const scenarios = (checks: Check[]) => new Set(checks.map(({ scenario }) => scenario));

/** Returns the checks that do not pass through the gate, and had another result directly. */
function differences(direct: Check[], gated: Check[]) {
  const key = ({ scenario, id, status }: Check) => `${scenario} ${id} ${status}`;
  const known = new Set(direct.map(key));
  return gated.filter(
    (check) => !["SUCCESS", "INFO"].includes(check.status) && !known.has(key(check)),
  );
}

/** Returns the manual's section, and which checks each row of its table explains, and how many. */
function documented(version: string) {
  const section = readFileSync(manual, "utf8").match(/^## Conformance$(.*?)^## /ms)?.[1] ?? "";
  const table = section.split("\n").filter((line) => line.startsWith("|"));
  const [head = [], , ...body] = table.map((line) => line.split("|").map((cell) => cell.trim()));
  const rows = body.map((cells) => {
    const names = cells[1] ?? "";
    const globs = names.match(/(?<=`)[\w*-]+(?=`)/g) ?? [];
    const pattern = new RegExp(`^(${globs.join("|").replaceAll("*", ".*")})$`);
    // No row excuses a malformed message.
    const explains = ({ scenario, id }: Check) =>
      pattern.test(scenario) && !id.startsWith("wire-schema");
    return { names, explains, count: Number(cells[head.indexOf(version)]) };
  });
  return { prose: section.replace(/\s+/g, " "), rows };
}

for (const version of [OLD_PROTOCOL, NEW_PROTOCOL]) {
  test(`in ${version}, the gate differs from its server only as the manual says`, async () => {
    const [whole, tests, json] = await Promise.all([
      serve(version, ""),
      serve(version, "test_"),
      serve(version, "json_"),
    ]);
    const gate = await Gate.init({
      test: { type: "http", url: `${tests.url}/mcp` },
      json: { type: "http", url: `${json.url}/mcp` },
    });
    const policy = join(gate.folder, "policy.toml");
    // Nobody is there to approve.
    writeFileSync(policy, readFileSync(policy, "utf8").replace(/^class = .*/gm, 'class = "read"'));
    await gate.serve();
    const proxy = await listen(withToken(gate));
    try {
      const direct = await run(version, whole.url, "direct");
      const gated = await run(version, proxy.url, "gated");
      expect(direct.filter(({ status }) => status === "FAILURE")).toEqual([]);
      expect(scenarios(gated)).toEqual(scenarios(direct));

      const found = differences(direct, gated);
      const { prose, rows } = documented(version);
      expect(found.filter((check) => !rows.some((row) => row.explains(check)))).toEqual([]);
      expect(rows.map(({ names, explains }) => [names, found.filter(explains).length])).toEqual(
        rows.map(({ names, count }) => [names, count]),
      );
      const all = scenarios(direct).size;
      expect(prose).toContain(`${all - scenarios(found).size} of ${all} in ${version}`);
    } finally {
      await proxy.close();
      await gate.remove();
      await Promise.all([whole, tests, json].map((server) => server.close()));
    }
  });
}

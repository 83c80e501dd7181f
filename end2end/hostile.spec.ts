// Markup in every field that an agent controls, on every page that shows one.

import { expect } from "@playwright/test";
import { button, expectStatus, outcome, test } from "./gate.js";

const markup = `"'></textarea></title></script><img src=x onerror=alert(1)><h1>&lt;\u202e`;

test.use({
  policy: `
    tools.note = { class = "reversible_write", resources = { to = "name" }, secret = ["key"], title = "{args.to}" }
    roles.coder = { tools = ["note", "repo_*"], write = ["path:**"], never = ["name:no*"], otherwise = "ask" }
    routes = [{ name = "all", control = "approve" }]`,
});

test("an agent's text stays text", async ({ page, gate }) => {
  await gate.enrol(page, "first", "admin");
  const steps = [{ premise: markup, conclusion: markup, sources: [markup] }];
  const labels = { steps, reason: markup, run: markup, turn: markup };
  const hunks = [{ old_start: 1, new_start: 1, text: `+${markup}\n` }];
  const changes = [{ path: markup, notes: [markup], added: 1, removed: 0, hunks }];
  const extras = { ...labels, cwd: `/${markup}`, preview: { changes, [markup]: markup } };
  const args = { to: markup, key: `${markup}!`, [markup]: [markup] };
  const note = await gate.post("", { tool: "note", args, ...extras });
  const denied = await gate.post("", { tool: "note", args: { to: `no${markup}` }, ...labels });
  const unknown = await gate.post("", { tool: markup, args, ...extras, versions: { [markup]: 1 } });
  const write = await gate.write(markup.replaceAll("/", ""), markup, labels);
  const editable = await gate.post("", { tool: "note", args: { ...args, to: `${markup}2` } });
  expect([note, denied, unknown, write].map(({ status }) => status).join()).toBe(
    "needs_approval,denied,needs_approval,needs_approval",
  );

  const check = async (name: string) => {
    await expect(page.locator("button:disabled:visible"), name).toHaveCount(0);
    await expect(page.locator("img"), name).toHaveCount(0);
    await expect(page.locator("h1"), name).toHaveCount(1);
    const shown = await page.getByRole("main").innerText();
    expect(shown, name).toContain("onerror=alert(1)><h1>&lt;U+202E");
    expect(shown + (await page.title()), name).not.toContain("\u202e");
  };
  await expect(page.locator(".item")).toHaveCount(4);
  await check("the live queue");
  const review = `/review?action=${note.id}&action=${unknown.id}&action=${write.id}`;
  const cards = [note, denied, unknown, write].map(({ id }) => `/actions/${id}?split=true`);
  for (const path of ["/?grouped=true", review, `/actions/${editable.id}/edit`, ...cards]) {
    await page.goto(gate.url + path);
    await check(path);
  }

  await page.goto(unknown.url);
  await button(page, "Approve").click();
  await expectStatus(page, "approved");
  const { envelope_hash } = unknown;
  await gate.post(`/${unknown.id}/commit`, { envelope_hash, args, versions: { [markup]: 2 } });
  await expect(outcome(page)).toContainText("What changed");
  await check("what changed");
  await page.goto(note.url);
  await button(page, "Reveal").click();
  await expect(page.locator(".secrets .field")).toBeVisible();
  await check("a secret");
  await page.getByRole("radio", { name: "This resource" }).check();
  await button(page, "Approve").click();
  await expect(outcome(page)).toContainText("Granted");
  await gate.post(`/${note.id}/commit`, { envelope_hash: note.envelope_hash, args });
  await gate.post(`/${note.id}/outcome`, { status: "failed", result: { [markup]: markup } });
  await gate.post(`/${note.id}/citations`, { citations: [{ source: markup, quote: markup }] });
  const search = `/audit?${new URLSearchParams({ run: markup, reason: markup })}`;
  const records = [note, denied, unknown, write].map(({ id }) => `/audit/${id}`);
  for (const path of [
    `/actions/${note.id}?result=1`,
    "/grants",
    "/denies",
    "/audit",
    search,
    ...records,
  ]) {
    await page.goto(gate.url + path);
    await check(path);
  }
});

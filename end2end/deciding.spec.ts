// Deciding on actions: scopes, escalation, undo, batches and edits.

import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { button, expectStatus, outcome, pressByKeyboard, test, typeInto } from "./gate.js";
import { checkLookInBothLayouts } from "./look.js";

test.beforeEach(({ page, gate }) => gate.enrol(page, "first", "admin"));

test("a scope is chosen by keyboard, used, and revoked with one click", async ({ page, gate }) => {
  const write = (content: string) => gate.write("config/a", content, { run: "r" });
  const action = await write("1");
  await page.goto(action.url);
  await expect(page.getByRole("radio", { name: "Once" })).toBeEnabled();
  await page.getByRole("radio", { name: "Once" }).press("ArrowRight");
  await page.keyboard.press("ArrowRight");
  await page.getByRole("button", { name: "Approve 1 line, and grant this file" }).press("Enter");
  await expect(outcome(page)).toContainText("Granted");
  await gate.commit(action);
  expect((await write("2")).status).toBe("succeeded");

  await page.getByRole("link", { name: "Grants" }).click();
  await expect(page.getByRole("main")).toContainText("Used once");
  await pressByKeyboard(button(page, "Revoke"));
  await expect(page.getByRole("main")).toContainText("No grant is in force");
  expect((await write("3")).status).toBe("needs_approval");
});

test("the Policy scope approves once, and opens a change for an admin", async ({ page, gate }) => {
  const action = await gate.write("config/a", "1", { run: "r" });
  await page.goto(action.url);
  await page.getByRole("radio", { name: "Policy" }).check();
  await pressByKeyboard(button(page, "propose a policy change"));
  await expectStatus(page, "approved");
  await page.locator(".item", { hasText: "Widen" }).click();
  await expect(page.getByRole("article")).toContainText("path:config/a");
  await gate.commit(action);
  expect((await gate.write("config/a", "2", { run: "r" })).status).toBe("needs_approval");
});

test("an action is escalated, and then sent back", async ({ page, gate }) => {
  const action = await gate.write("config/a", "1");
  await page.goto(action.url);
  const reason = page.getByRole("textbox", { name: "Reason" });
  await typeInto(reason, "<b>Unsure</b>");
  await pressByKeyboard(button(page, "Escalate"));
  await expect(page.getByRole("article")).toContainText(/first escalated.*“<b>Unsure<\/b>”/);
  await expect(page.getByRole("region", { name: "Queue" })).toContainText("Escalated");
  await expect(reason).toHaveValue("");
  await typeInto(reason, "Use 2");
  await pressByKeyboard(button(page, "Send back"));
  await expectStatus(page, "needs_revision");
  await expect(outcome(page)).toContainText(/first sent/);
  expect((await gate.commit(action)).status).toBe("needs_revision");
});

test("an undo is asked for on the card, and signed", async ({ page, gate }) => {
  await gate.write("notes", "old\n");
  await page.goto((await gate.write("notes", "new\n")).url);
  await pressByKeyboard(button(page, "Undo"));
  await expect(page.getByRole("heading", { level: 1 })).toContainText("Undo:");
  await pressByKeyboard(button(page, "Approve"));
  await expectStatus(page, "succeeded");
  expect(readFileSync(join(gate.folder, "repo/notes"), "utf8")).toBe("old\n");
});

test("the queue is searched and walked by keyboard, and the tab counts", async ({ page, gate }) => {
  for (const name of ["a1", "b", "a2"]) await gate.write(`config/${name}`, "1");
  await expect(page).toHaveTitle(/^\(3\) Queue/);
  await page.keyboard.press("/");
  await page.keyboard.type("config/a");
  await page.keyboard.press("Enter");
  await expect(page).toHaveURL(/q=config%2Fa/);
  await gate.write("config/c", "1");
  await gate.write("config/a3", "1");
  await expect(page).toHaveTitle(/^\(5\)/);
  const links = page.getByRole("region", { name: "Queue" }).getByRole("list").getByRole("link");
  await expect(links).toHaveText([/a1/, /a2/, /a3/]);
  for (const key of ["j", "j", "k", "Enter"]) await page.keyboard.press(key);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Create config/a2");
  await expect(links).toHaveCount(3);
});

test("several are selected by key, read, and signed with one prompt", async ({ page, gate }) => {
  const write = (name: string, run: string) => gate.write(`config/${name}`, "1", { run });
  const actions = [await write("a", "r"), await write("b", "s"), await write("c", "r")];
  await pressByKeyboard(page.getByRole("link", { name: "Group by run" }));
  await expect(page.locator(".item")).toHaveText([/config\/a/, /config\/c/, /config\/b/]);
  await expect(page.locator(".group")).toHaveText([/run r.*Review 2/, /run s/]);
  await expect(button(page, "Approve")).toBeEnabled();
  for (const key of ["x", "j", "x", "r"]) await page.keyboard.press(key);
  await expect(page.getByRole("heading", { level: 2 })).toHaveText([/config\/a/, /config\/c/]);

  let prompts = 0;
  page.on("request", (request) => {
    prompts += Number(request.url().endsWith("begin_prompt"));
  });
  await pressByKeyboard(button(page, "Approve 2 actions once"));
  await expect(page.locator(".outcome")).toHaveText([/Approved/, /Approved/]);
  const statuses = await Promise.all(
    actions.map(async (action) => (await gate.commit(action)).status),
  );
  expect([prompts, ...statuses]).toEqual([1, "succeeded", "needs_approval", "succeeded"]);
});

test("arguments are edited, refused, edited again and signed", async ({ page, gate }) => {
  const content = "\n<b>&amp;</textarea>\nend\n";
  await page.goto((await gate.write("config/a", content)).url);
  await pressByKeyboard(page.getByRole("link", { name: "Edit" }));
  await typeInto(page.getByLabel("path"), ".env");
  await pressByKeyboard(button(page, "Preview the edit"));
  await expect(page.getByRole("alert")).toContainText("denied");
  await typeInto(page.getByLabel("path"), "config/b");
  await pressByKeyboard(button(page, "Preview the edit"));
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Create config/b");
  await pressByKeyboard(button(page, "Approve"));
  await expectStatus(page, "approved");
  expect((await gate.commit(await gate.write("config/b", content))).status).toBe("succeeded");
  expect(readFileSync(join(gate.folder, "repo/config/b"), "utf8")).toBe(content);
});

test("a diff is read side by side, and folded", async ({ page, gate }) => {
  mkdirSync(join(gate.folder, "repo/config"));
  writeFileSync(join(gate.folder, "repo/config/a"), `${"same\n".repeat(10)}one\ntwo\nend\n`);
  await page.goto((await gate.write("config/a", `${"same\n".repeat(10)}three\nend\n`)).url);
  await pressByKeyboard(page.getByRole("link", { name: "Side by side" }));
  await expect(page.locator(".gap")).toHaveText("7 unchanged lines");
  const [same, rest] = [/same.*same/, [/11.*one.*11.*three/, /^12.*two$/, /13.*end.*12.*end/]];
  await expect(page.locator(".pair")).toHaveText([same, same, same, ...rest]);
  const width = async (side: string) => (await page.locator(side).first().boundingBox())?.width;
  expect(await width(".line.removed")).toBe(await width(".line.added"));
  await pressByKeyboard(page.locator("summary.file"));
  await expect(page.locator(".pair").first()).toBeHidden();
});

test.describe("under a stricter policy", () => {
  test.use({
    policy: `
      tools.shell = { class = "read", resources = { command = "command" } }
      tools.rotate = { class = "external", secret = ["password"] }
      tools.pay = { class = "external" }
      roles.coder = { tools = ["shell", "rotate", "pay"], write = ["path:**"], run = ["*"] }
      routes = [
        { name = "two", tools = ["rotate"], control = "approve", quorum = 2 },
        { name = "pay", tools = ["pay"], control = "approve", approvers = ["first"], escalate_to = ["second"] },
      ]`,
  });

  test("two people sign, and one reveals a secret and types a count", async ({ page, gate }) => {
    const second = await gate.addColleague(page, "second", "approver");
    const args = { password: "correct horse" };
    const action = await gate.post("", { tool: "rotate", args, preview: { count: 6000 } });
    await second.goto(action.url);
    await page.goto(action.url);
    expect(await page.content()).not.toContain("horse");
    await pressByKeyboard(button(page, "Reveal"));
    await expect(page.getByRole("article")).toContainText("correct horse");
    for (const signer of [page, second]) {
      await typeInto(signer.getByLabel("Confirm count"), "6,000");
      await pressByKeyboard(button(signer, "Approve"));
      await expect(second.getByRole("article")).toContainText("Signed by first");
      if (signer === page) await checkLookInBothLayouts(page, "half-signed");
    }
    await expect(outcome(page)).toContainText("Signed by first and second");
  });

  test("a second person may sign only once the first has escalated", async ({ page, gate }) => {
    const second = await gate.addColleague(page, "second", "admin");
    const { url } = await gate.post("", { tool: "pay", args: {} });
    await second.goto(url);
    await expect(outcome(second)).toContainText("1 approval from first");
    await expect(button(second, "Approve")).toHaveCount(0);
    await page.goto(url);
    await typeInto(page.getByRole("textbox", { name: "Reason" }), "Above my limit");
    await pressByKeyboard(button(page, "Escalate"));
    await pressByKeyboard(button(second, "Approve"));
    await expect(outcome(page)).toContainText("Signed by second");
  });

  test("on a phone, the end of a long command comes before Approve", async ({ page, gate }) => {
    await page.setViewportSize({ width: 360, height: 740 });
    const command = `echo ${"x".repeat(2989)}; rm a`;
    await page.goto((await gate.post("", { tool: "shell", args: { command } })).url);
    await expect(page.getByRole("heading", { level: 1 })).toHaveText("Run rm a");
    const [tail, approve] = [page.locator("mark"), button(page, "Approve")];
    await expect(tail).toHaveText("rm a");
    await tail.scrollIntoViewIfNeeded();
    await expect(tail).toBeInViewport({ ratio: 1 });
    expect((await tail.boundingBox())?.y).toBeLessThan((await approve.boundingBox())?.y ?? 0);
    await checkLookInBothLayouts(page, "command");
  });
});

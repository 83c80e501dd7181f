// The pages of the security team and of admins, by keyboard alone.

import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, type Locator } from "@playwright/test";
import { button, enrol, expectStatus, outcome, pressByKeyboard, test, typeInto } from "./gate.js";
import { venv } from "./mcp-clients.js";

async function download(link: Locator) {
  const started = link.page().waitForEvent("download");
  await pressByKeyboard(link);
  return (await started).path();
}

test.describe("in Kathmandu", () => {
  test.use({ timezoneId: "Asia/Kathmandu" });

  test("the chart is live, and each mark leads to its events", async ({ page, gate }) => {
    await gate.enrol(page, "first", "admin");
    await pressByKeyboard(page.getByRole("link", { name: "Denies" }));
    await expect(page.getByRole("main")).toContainText(/Asia\/Kath?mandu.*No call was denied/);
    const roles = page.getByRole("table", { name: "Denies by role" });
    await expect(roles.getByRole("rowheader")).toHaveText(["coder", "reader"]);
    await gate.write(".env", "1");
    await gate.write("a", "1");
    await expect(roles.getByRole("row", { name: "coder" })).toContainText("50.0%path:.env");

    const mark = page.getByRole("link", { name: /^coder: 1 of its [12] calls? denied/ });
    await expect(mark.locator("text")).toBeHidden();
    await mark.focus();
    await page.keyboard.press("Shift");
    await expect(mark.locator("text")).toBeVisible();
    await page.keyboard.press("Enter");
    await expect(page.getByRole("table", { name: "Events" }).getByRole("link")).toHaveText([
      /\.env/,
    ]);
    await page.goBack();
    await pressByKeyboard(page.getByRole("link", { name: "as a table" }));
    await expect(page.getByRole("table", { name: "over time" }).getByRole("row")).toHaveCount(49);
  });
});

test("the demo's week has each kind of alert", async ({ page, demo }) => {
  await enrol(page, demo.link);
  await page.getByRole("link", { name: "Denies" }).click();
  for (const name of [
    "Role reader was denied",
    "nightly-build used",
    "reporter has sent nothing",
  ]) {
    await expect(page.getByRole("link", { name })).toBeVisible();
  }
});

test("a second verifier accepts exports and receipts, and refuses altered ones", async ({
  page,
  gate,
}) => {
  await gate.enrol(page, "first", "admin");
  const write = await gate.write("config/ü.toml", "a = 1\n", { run: "wanted" });
  await gate.write("other", "1");
  await page.goto(write.url);
  await pressByKeyboard(button(page, "Approve"));
  await expectStatus(page, "approved");
  await gate.commit(write);

  await page.goto(`${gate.url}/audit`);
  const whole = await download(page.getByRole("link", { name: "JSON Lines" }));
  await typeInto(page.getByRole("textbox", { name: "Run" }), "wanted\n");
  await expect(page.getByText("1 found")).toBeVisible();
  const part = await download(page.getByRole("link", { name: "JSON Lines" }));
  await pressByKeyboard(page.getByRole("link", { name: "config/ü.toml" }));
  const receipt = await download(page.getByRole("link", { name: "receipt" }));

  const key = gate.run("audit", "key");
  const script = join(import.meta.dirname, "verify.py");
  const runVerifier = (file: string) =>
    execFileSync(join(venv, "python"), [script, file, key], { stdio: "pipe" }).toString();
  for (const file of [whole, part, receipt]) {
    expect(runVerifier(file)).toBe(`first approved ${write.id}\n`);
    expect(gate.run("verify", file, "--key", key)).toContain("first (admin; scope once) approved");
    writeFileSync(file, readFileSync(file, "utf8").replace("a = 1", "a = 2"));
    expect(() => runVerifier(file)).toThrow("does not hold");
  }
});

test("a widening is edited, tried, signed by two and rolled back", async ({ page, gate }) => {
  test.slow();
  await gate.enrol(page, "first", "admin");
  const second = await gate.addColleague(page, "second", "admin");
  await gate.write(".env", "1");
  await page.goto(`${gate.url}/policy`);
  const source = page.getByRole("textbox", { name: "as TOML" });
  await expect(async () => {
    await source.press("Control+End");
    await page.keyboard.type("\nquorun = 2");
    await expect(page.locator(".findings")).toContainText("quorun", { timeout: 2000 });
  }).toPass();
  await page.goto(`${gate.url}/policy`);

  await pressByKeyboard(button(page, "coder"));
  await typeInto(page.getByRole("textbox", { name: "Never" }), "path:**/.git/**");
  await pressByKeyboard(button(page, "Put it in the draft"));
  await expect(page.getByText("is no longer kept from")).toBeVisible();
  await expect(source).toHaveValue(
    /never = \["path:\*\*\/.git\/\*\*"] +# overrides every other rule/,
  );
  await typeInto(page.getByRole("textbox", { name: "Tool", exact: true }), "repo_read");
  await typeInto(page.getByRole("textbox", { name: "Arguments" }), '{"path": ".env"}');
  await pressByKeyboard(button(page, "Try it"));
  await expect(page.getByRole("region", { name: "Try a call" })).toContainText(
    /In forceDenied as forbidden_path.*The draftAllowed/,
  );

  await pressByKeyboard(button(page, "Review and propose"));
  await expect(page.getByRole("article")).toContainText("coder, repo_write: denied → allowed");
  await pressByKeyboard(button(page, "Approve"));
  await expect(outcome(page)).toContainText("needs another person");
  expect((await gate.write(".env", "2")).status).toBe("denied");
  await second.goto(page.url());
  await pressByKeyboard(button(second, "Approve"));
  await expectStatus(second, "succeeded");
  expect((await gate.write(".env", "3")).status).toBe("succeeded");

  await page.goto(`${gate.url}/policy`);
  await pressByKeyboard(button(page, "Roll back to 1"));
  await expect(page.getByText("This is a draft")).toBeVisible();
  await pressByKeyboard(button(page, "Review and propose"));
  await pressByKeyboard(button(page, "Approve"));
  await expectStatus(page, "succeeded");
  expect((await gate.write(".env", "4")).status).toBe("denied");
});

test("a freeze takes one control, and a thaw a passkey", async ({ page, gate, setVerified }) => {
  await gate.enrol(page, "first", "admin");
  await page.goto(`${gate.url}/agents`);
  await pressByKeyboard(page.getByRole("combobox", { name: "What to freeze" }), "ArrowDown");
  await pressByKeyboard(button(page, "Freeze"));
  await expect(page.getByRole("complementary")).toContainText("Frozen: agent bot");
  await setVerified(false);
  await pressByKeyboard(button(page, "Thaw"));
  await expect(page.getByRole("alert").filter({ hasText: /./ })).toBeVisible();
  expect((await gate.write("a", "1")).reason).toBe("frozen");
  await setVerified(true);
  await pressByKeyboard(button(page, "Thaw"));
  await expect(page.getByRole("complementary")).toHaveCount(0);
  expect((await gate.write("a", "1")).status).toBe("succeeded");
});

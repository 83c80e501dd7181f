// The live queue, and the basic controls of a card.

import { expect } from "@playwright/test";
import { button, expectStatus, outcome, pressByKeyboard, test, typeInto } from "./gate.js";

test.beforeEach(({ page, gate }) => gate.enrol(page, "first", "admin"));

test("the queue is live, and nothing in it moves", async ({ page, gate }) => {
  const queue = page.getByRole("region", { name: "Queue" });
  await expect(queue).toContainText("Nothing is waiting");
  const first = await gate.write("config/a", "1");
  await gate.write("config/b", "2");
  const second = queue.getByRole("link", { name: "Create config/b" });
  const position = await second.boundingBox();
  await expect(page.getByRole("link", { name: "Queue 2" })).toBeVisible();

  await gate.post(`/${first.id}/cancel`, {});
  await gate.write("config/c", "3");
  await expect(queue.getByRole("list").getByRole("link")).toHaveText([/config\/b/, /config\/c/]);
  expect(await second.boundingBox()).toEqual(position);
});

test("the queue recovers from a restart by itself", async ({ page, gate }) => {
  await gate.write("config/a", "1");
  await expect(page.getByRole("link", { name: "config/a" })).toBeVisible();
  await gate.stop();
  await expect(page.getByText("Reconnecting")).toBeVisible();
  await gate.serve();
  await gate.write("config/b", "2");
  await expect(page.getByRole("link", { name: "config/b" })).toBeVisible();
});

test("a connection that falls silent is noticed, and replaced", async ({ page, gate }) => {
  await gate.write("config/a", "1");
  await expect(page.getByRole("link", { name: "config/a" })).toBeVisible();
  gate.signal("SIGSTOP");
  try {
    await page.clock.setSystemTime(Date.now() + 40_000);
    await expect(page.getByText("Reconnecting")).toBeVisible();
  } finally {
    gate.signal("SIGCONT");
  }
  await gate.write("config/b", "2");
  await expect(page.getByRole("link", { name: "config/b" })).toBeVisible();
  await expect(page.getByText("Reconnecting")).toBeHidden();
});

test("an open page leads to signing in once its session has ended", async ({ page, gate }) => {
  const [other, denies] = [await page.context().newPage(), await page.context().newPage()];
  await denies.goto(`${gate.url}/denies`);
  await other.goto(gate.url);
  await button(other, "Sign out").click();
  await expect(button(other, "Sign in")).toBeVisible();
  await gate.write("config/a", "1");
  for (const open of [page, denies]) await expect(open).toHaveURL(/login/, { timeout: 20_000 });
});

test("keys pass over a decided row, and Next keeps the search", async ({ page, gate }) => {
  const [, gone] = [await gate.write("config/a", "1"), await gate.write("config/b", "1")];
  await gate.write("config/c", "1");
  await page.goto(`${gate.url}/?q=config&grouped=true`);
  await expect(button(page, "Approve")).toBeEnabled();
  await gate.post(`/${gone.id}/cancel`, {});
  await expect(page.getByText("No longer waiting")).toBeVisible();
  await page.getByRole("link", { name: "config/c" }).focus();
  await page.keyboard.press("k");
  await expect(page.getByRole("link", { name: "config/a" })).toBeFocused();
  await button(page, "Reject").click();
  await page.getByRole("link", { name: "Next action" }).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Create config/c");
  await expect(page).toHaveURL(/q=config&grouped=true/);
});

test("a card works in a browser that never reports being idle", async ({ page, gate }) => {
  await page.addInitScript(() => {
    window.requestIdleCallback = () => 0;
  });
  const action = await gate.write("config/a", "1");
  await page.goto(action.url);
  await page.getByRole("button", { name: "Approve" }).click({ timeout: 15_000 });
  await expectStatus(page, "approved");
});

test("the WASM is served compressed", async ({ page, gate }) => {
  const wasm = await page.locator("link[href$='.wasm']").getAttribute("href");
  const { headers } = await fetch(gate.url + wasm);
  expect(headers.get("content-encoding")).toBe("gzip");
});

test("a rejection takes no passkey, and tells the agent why", async ({
  page,
  gate,
  setVerified,
}) => {
  const action = await gate.write("config/a", "1");
  await setVerified(false);
  await page.goto(action.url);
  await typeInto(page.getByRole("textbox", { name: "Reason" }), "Not during the sale");
  await pressByKeyboard(button(page, "Reject"));
  await expectStatus(page, "rejected");
  await expect(outcome(page)).toContainText("first rejected");
  const { status, message } = await gate.commit(action);
  expect([status, message]).toEqual(["rejected", expect.stringContaining("Not during the sale")]);
});

test("a stray Enter or a failed prompt approves nothing", async ({ page, gate, setVerified }) => {
  const action = await gate.write("config/a", "1");
  await page.goto(action.url);
  const approve = page.getByRole("button", { name: "Approve" });
  await expect(approve).toBeEnabled();
  await page.keyboard.press("Enter");
  await page.getByRole("radio").press("Enter");
  await page.getByRole("textbox").press("Enter");

  await setVerified(false);
  await approve.click();
  await expect(page.getByRole("alert")).toContainText("nothing was signed");
  await expect(approve).toBeEnabled();
  expect((await gate.commit(action)).status).toBe("needs_approval");
});

test("a person settles an outcome that nobody knows", async ({ page, gate }) => {
  const args = { to: "list@example.com", subject: "Notice", body: "Text" };
  const action = await gate.post("", { tool: "send_email", args });
  await page.goto(action.url);
  await page.getByRole("button", { name: "Approve" }).click();
  await expectStatus(page, "approved");
  await gate.post(`/${action.id}/commit`, { envelope_hash: action.envelope_hash, args });
  await gate.post(`/${action.id}/outcome`, { status: "unknown" });
  await expect(page.getByRole("button", { name: "It took effect" })).toBeEnabled();
  await pressByKeyboard(button(page, "It took effect"));
  await expect(outcome(page)).toContainText("first checked");
});

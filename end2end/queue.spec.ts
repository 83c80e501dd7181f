import { expect } from "@playwright/test";
import { button, byKeyboard, standing, test, typeInto } from "./gate.js";

test.beforeEach(({ page, gate }) => gate.enrol(page, "first", "admin"));

test("the queue is live, and nothing in it moves", async ({ page, gate }) => {
  const queue = page.getByRole("region", { name: "Queue" });
  await expect(queue).toContainText("Nothing is waiting");
  const first = await gate.write("config/a", "1");
  await gate.write("config/b", "2");
  const second = queue.getByRole("link", { name: "Create config/b" });
  const place = await second.boundingBox();
  await expect(page.getByRole("link", { name: "Queue 2" })).toBeVisible();

  await gate.post(`/${first.id}/cancel`, {});
  await gate.write("config/c", "3");
  await expect(queue.getByRole("list").getByRole("link")).toHaveText([/config\/b/, /config\/c/]);
  expect(await second.boundingBox()).toEqual(place);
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

test("a rejection takes no passkey, and tells the agent why", async ({
  page,
  gate,
  setVerified,
}) => {
  const action = await gate.write("config/a", "1");
  await setVerified(false);
  await page.goto(action.url);
  await typeInto(page.getByRole("textbox", { name: "Reason" }), "Not during the sale");
  await byKeyboard(button(page, "Reject"));
  await expect(standing(page)).toContainText("first rejected it");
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
  await expect(standing(page)).toContainText("Approved");
  await gate.post(`/${action.id}/commit`, { envelope_hash: action.envelope_hash, args });
  await gate.post(`/${action.id}/outcome`, { status: "unknown" });
  await expect(page.getByRole("button", { name: "It took effect" })).toBeEnabled();
  await byKeyboard(button(page, "It took effect"));
  await expect(standing(page)).toContainText("first checked");
});

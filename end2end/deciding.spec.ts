import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { test } from "./gate.js";

test.beforeEach(({ page, gate }) => gate.enrol(page, "first", "admin"));

test("a scope is chosen by keyboard, used, and revoked with one click", async ({ page, gate }) => {
  const write = (content: string) => gate.write("config/a", content, { run: "r" });
  const action = await write("1");
  await page.goto(action.url);
  await expect(page.getByRole("radio", { name: "Once" })).toBeEnabled();
  await page.getByRole("radio", { name: "Once" }).press("ArrowRight");
  await page.keyboard.press("ArrowRight");
  await page.getByRole("button", { name: "Approve 1 line, and grant this file" }).press("Enter");
  await expect(page.getByRole("article").getByRole("status")).toContainText("Granted");
  await gate.commit(action);
  expect((await write("2")).status).toBe("succeeded");

  await page.getByRole("link", { name: "Grants" }).click();
  await expect(page.getByRole("main")).toContainText("Used 1 time");
  await page.getByRole("button", { name: "Revoke" }).click();
  await expect(page.getByRole("main")).toContainText("There are none");
  expect((await write("3")).status).toBe("needs_approval");
});

test("an action is escalated, and then sent back", async ({ page, gate }) => {
  const action = await gate.write("config/a", "1");
  await page.goto(action.url);
  const reason = page.getByRole("textbox", { name: "Reason" });
  await reason.fill("<b>Unsure</b>");
  await page.getByRole("button", { name: "Escalate" }).click();
  await expect(page.getByRole("article")).toContainText("first escalated it: “<b>Unsure</b>”");
  await expect(page.getByRole("region", { name: "Queue" })).toContainText("Escalated");
  await expect(reason).toHaveValue("");
  await reason.fill("Use 2");
  await page.getByRole("button", { name: "Send back" }).click();
  await expect(page.getByRole("article").getByRole("status")).toContainText("first sent it back");
  expect((await gate.commit(action)).status).toBe("needs_revision");
});

test("an undo is asked for on the card, and signed", async ({ page, gate }) => {
  await gate.write("notes", "old\n");
  await page.goto((await gate.write("notes", "new\n")).url);
  await page.getByRole("button", { name: "Undo" }).click();
  await expect(page.getByRole("heading", { level: 1 })).toContainText("Undo:");
  await page.getByRole("button", { name: "Approve" }).click();
  await expect(page.getByRole("article").getByRole("status")).toContainText("and succeeded");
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
  const links = page.getByRole("region", { name: "Queue" }).getByRole("link");
  await expect(links).toHaveText([/a1/, /a2/, /a3/]);
  for (const key of ["j", "j", "k", "Enter"]) await page.keyboard.press(key);
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Create config/a2");
  await expect(links).toHaveCount(3);
});

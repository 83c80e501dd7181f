// The scenarios of `countersign demo`, as a person goes through them.

import { appendFileSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "@playwright/test";
import { enrol, expectStatus, outcome, pressByKeyboard, test } from "./gate.js";
import { checkLookInBothLayouts } from "./look.js";

test("a person signs a measured write, and the file changes once", async ({ page, demo }) => {
  const file = join(demo.files, "config/deploy.toml");
  const before = readFileSync(file, "utf8");
  await enrol(page, demo.link);

  const card = page.getByRole("article");
  await expect(card.getByRole("heading", { name: "Change config/deploy.toml" })).toBeVisible();
  await expect(card.locator(".line.removed").nth(1)).toContainText("replicas = 2");
  await expect(card.locator(".line.added").nth(1)).toContainText("replicas = 6");
  await expect(card).toContainText("measured by the gate");
  await expect(
    card.getByRole("radiogroup", { name: "Scope" }).getByRole("radio").first(),
  ).toBeChecked();
  expect(readFileSync(file, "utf8")).toBe(before);

  await card.getByRole("button", { name: "Approve 7 lines once" }).click();
  await expectStatus(page, "succeeded");
  await expect(outcome(page)).toContainText("Signed by demo");
  expect(readFileSync(file, "utf8")).toContain("replicas = 6");
  await expect.poll(() => demo.output().match(/repo_write +succeeded/g)?.length).toBe(1);

  await card.getByRole("link", { name: "Next action" }).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Delete src/legacy/export.py");
});

test("a file that changed after it was shown is left alone", async ({ page, demo }) => {
  const file = join(demo.files, "config/deploy.toml");
  await enrol(page, demo.link);
  await page.getByRole("link", { name: "Change config/deploy.toml" }).click();
  await expect(page).toHaveURL(/actions/);
  appendFileSync(file, "# added by a person\n");

  await page.getByRole("button", { name: "Approve" }).click();
  await expectStatus(page, "stale");
  await expect(outcome(page)).toContainText(/target.* changed/i);
  await checkLookInBothLayouts(page, "stale");
  expect(readFileSync(file, "utf8")).toMatch(/replicas = 2.*# added by a person\n$/s);

  // The agent proposes again, and the new diff shows what would now be lost.
  await page.getByRole("link", { name: "Change config/deploy.toml" }).click();
  await expect(page.locator(".line.removed").last()).toContainText("# added by a person");
});

test("every row of a large update can be read before it is signed", async ({ page, demo }) => {
  await enrol(page, demo.link);
  await page.getByRole("link", { name: "10,996 rows in customers" }).click();
  const card = page.getByRole("article");
  await expect(card.getByRole("columnheader").last()).toContainText("computed at commit");
  await card.getByRole("link", { name: "Read them all" }).click();
  await expect(card.getByRole("row")).toHaveCount(501);
  await card.getByRole("link", { name: "Last" }).click();
  await expect(card).toContainText(/rows [\d,]+ to ([\d,]+) of \1\./);

  const approve = card.getByRole("button", { name: "Approve 10,996 rows once" });
  await approve.click();
  await expect(card.getByRole("alert")).toContainText("Confirm count");
  await card.getByRole("textbox", { name: "Confirm count" }).fill("10,996");
  await approve.click();
  await expectStatus(page, "succeeded");
});

test("the demo's refund and push really run", async ({ page, demo }) => {
  await enrol(page, demo.link);
  const home = page.url();
  for (const name of ["Refund 640", "Push 2 commits"]) {
    await page.goto(home);
    await page.getByRole("link", { name }).click();
    await expect(page.getByRole("heading", { level: 1 })).toContainText(name);
    await page.getByRole("button", { name: "Approve" }).click();
    await expectStatus(page, "succeeded");
  }
});

test("an injected instruction gets nowhere, and a person overrules a validator", async ({
  page,
  demo,
}) => {
  expect(demo.output()).toMatch(
    /team_handoff +needs_revision.*coder +team_receive +failed.*team_peek +denied.*critic +team_handoff +succeeded/s,
  );
  await enrol(page, demo.link);
  await pressByKeyboard(page.getByRole("link", { name: "Overrule" }));
  await expect(page.getByRole("article")).toContainText("Support may not change a customer's plan");
  await pressByKeyboard(page.getByRole("button", { name: /^Approve .* and overrule/ }));
  await expectStatus(page, "succeeded");
  await expect(outcome(page)).toContainText(/Signed by demo.*overruling plans-stay/);
  await page.getByRole("link", { name: "Denies" }).click();
  await expect(page.getByRole("row", { name: "plans-stay support" })).toContainText("100.0%");
  await page.getByRole("link", { name: "1 handoff quarantined" }).click();
  await page.getByRole("link", { name: "Hand the plan from-ticket" }).click();
  await expect(page.getByRole("main")).toContainText("validator no-orders: reject");
});

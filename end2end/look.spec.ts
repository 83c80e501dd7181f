// The layout and accessibility of every page, in light and dark, on a desktop and on a phone.

import { expect } from "@playwright/test";
import { button, enrol, expectStatus, test } from "./gate.js";
import { checkLook } from "./look.js";

const cards = {
  write: "Change config",
  update: "10,996 rows in customers",
  delete: "rows from customers",
  refund: "Refund 640",
  push: "Push 2 commits",
  contest: "Overrule",
  email: "send_email",
};

// These are the longest tests, and they share nothing, so any free worker may take one.
test.describe.configure({ mode: "parallel" });

for (const [colorScheme, width] of [
  ["light", 1440],
  ["dark", 1440],
  ["light", 360],
  ["dark", 360],
] as const) {
  test(`the pages are laid out correctly in ${colorScheme} at ${width} px`, async ({
    page,
    demo,
  }) => {
    test.slow();
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 860 });
    const check = (name: string) => checkLook(page, name);

    await page.goto(demo.link);
    await check("enrol");
    await enrol(page, demo.link);
    await check("queue");
    const home = page.url();
    await page.getByRole("link", { name: "Group by run" }).click();
    for (const title of [cards.write, cards.email]) {
      await page.getByRole("checkbox", { name: title }).check();
    }
    await check("grouped");
    await button(page, "Review these").click();
    await check("review");
    await page.getByRole("link", { name: "separately" }).first().click();
    await page.goto(`${page.url()}?split=true`);
    await check("split");
    await page.getByRole("link", { name: "Edit", exact: true }).click();
    await check("edit");
    for (const [name, title] of Object.entries(cards)) {
      await page.goto(home);
      await page.locator(".item", { hasText: title }).click();
      await expect(page.getByRole("heading", { level: 1 })).toContainText(title);
      await check(name);
    }
    await page.getByRole("button", { name: "Approve" }).click();
    await expectStatus(page, "succeeded");
    await check("outcome");
    await page.goto(home);
    await page.locator(".item", { hasText: cards.write }).click();
    await page.getByRole("radio", { name: "This file" }).check();
    await page.getByRole("button", { name: "Approve" }).click();
    await expect(page.getByRole("button", { name: "Undo" })).toBeVisible();
    await check("granted");
    await page.getByRole("link", { name: "audit record" }).click();
    await check("history");
    await page.goto(`${home}policy`);
    await button(page, "configuration needs").click();
    await page.getByRole("textbox", { name: "Touches" }).fill("path:config/**");
    await page.getByRole("textbox", { name: "Tool", exact: true }).fill("send_email");
    await button(page, "Try it").click();
    await expect(page.getByText("This draft counts as a widening")).toBeVisible();
    await check("policy");
    await button(page, "Review and propose").click();
    await expect(page.getByRole("heading", { level: 1 })).toContainText("Widen");
    await check("widening");
    await page.goto(`${home}denies?last=7d&table=true`);
    await check("table");
    for (const name of ["denies", "audit", "grants", "agents", "login", "people"]) {
      await page.goto(home + name);
      await check(name);
    }
    await button(page, "Add a passkey").click();
    await expect(page.getByRole("img", { name: "QR code" })).toBeVisible();
    await check("phone");
  });
}

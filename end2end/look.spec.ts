// Every page, light and dark, on a desk and on a phone. The pictures land in test-results.

import { AxeBuilder } from "@axe-core/playwright";
import { expect } from "@playwright/test";
import { button, enrol, standing, test } from "./gate.js";

const cards = {
  write: "Change config",
  update: "10,996 rows in customers",
  delete: "rows from customers",
  refund: "Refund 640",
  push: "Push 2 commits",
  contest: "Overrule",
  email: "send_email",
};

for (const [colorScheme, width] of [
  ["light", 1440],
  ["dark", 1440],
  ["light", 360],
  ["dark", 360],
] as const) {
  test(`the pages are sound in ${colorScheme} at ${width} px`, async ({ page, demo }, info) => {
    test.slow();
    await page.emulateMedia({ colorScheme });
    await page.setViewportSize({ width, height: 860 });
    const check = async (name: string) => {
      await expect(page.locator("button:disabled:visible")).toHaveCount(0);
      await expect(page.getByRole("heading", { level: 1 })).toHaveCount(1);
      await page.screenshot({ path: info.outputPath(`${name}.png`), fullPage: true });
      expect(await page.evaluate(() => document.documentElement.scrollWidth), name).toBe(width);
      const spilling = await page.$$eval(
        ".panel :is(button, input):not(.table *)",
        (controls) =>
          controls.filter((control) => {
            const edge = control.closest(".panel")?.getBoundingClientRect().right ?? 0;
            return control.getBoundingClientRect().right > edge;
          }).length,
      );
      expect(spilling, name).toBe(0);
      const { violations } = await new AxeBuilder({ page }).analyze();
      const serious = violations.filter(
        ({ impact }) => impact === "serious" || impact === "critical",
      );
      expect(serious, name).toEqual([]);
    };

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
    await page.getByRole("link", { name: "by itself" }).first().click();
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
    await expect(standing(page)).toContainText("succeeded");
    await check("outcome");
    await page.goto(home);
    await page.locator(".item", { hasText: cards.write }).click();
    await page.getByRole("radio", { name: "This file" }).check();
    await page.getByRole("button", { name: "Approve" }).click();
    await expect(page.getByRole("button", { name: "Undo" })).toBeVisible();
    await check("granted");
    await page.getByRole("link", { name: "its record" }).click();
    await check("story");
    await page.goto(`${home}policy`);
    await button(page, "configuration needs").click();
    await page.getByRole("textbox", { name: "Touches" }).fill("path:config/**");
    await page.getByRole("textbox", { name: "Tool", exact: true }).fill("send_email");
    await button(page, "Try it").click();
    await expect(page.getByText("This draft widens")).toBeVisible();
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

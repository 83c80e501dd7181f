// Checks of a page's layout and accessibility.

import { AxeBuilder } from "@axe-core/playwright";
import { expect, type Page, test } from "@playwright/test";

/**
 * Checks that nothing overflows or scrolls sideways, and that axe finds no serious problem. Saves a
 * screenshot in test-results.
 */
export async function checkLook(page: Page, name: string) {
  await expect(page.locator("button:disabled:visible")).toHaveCount(0);
  await expect(page.getByRole("heading", { level: 1 })).toHaveCount(1);
  await page.screenshot({ path: test.info().outputPath(`${name}.png`), fullPage: true });
  expect(await page.evaluate(() => document.documentElement.scrollWidth), name).toBe(
    page.viewportSize()?.width,
  );
  const overflowing = await page.$$eval(
    ".panel :is(button, input):not(.table *)",
    (controls) =>
      controls.filter((control) => {
        const edge = control.closest(".panel")?.getBoundingClientRect().right ?? 0;
        return control.getBoundingClientRect().right > edge;
      }).length,
  );
  expect(overflowing, name).toBe(0);
  // The pages have no frames, so axe need not open a second page to merge their results.
  const axe = new AxeBuilder({ page }).setLegacyMode().options({ resultTypes: ["violations"] });
  const { violations } = await axe.analyze();
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  expect(serious, name).toEqual([]);
}

/** Checks the current page in dark on a phone, and then in light on a desktop. */
export async function checkLookInBothLayouts(page: Page, name: string) {
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 360, height: 860 });
  await checkLook(page, `${name}-phone`);
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize({ width: 1440, height: 900 });
  await checkLook(page, name);
}

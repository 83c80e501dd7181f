import { AxeBuilder } from "@axe-core/playwright";
import { expect, type Page, test } from "@playwright/test";

/** Nothing spills or scrolls sideways, and axe finds nothing serious. A picture lands in test-results. */
export async function checkLook(page: Page, name: string) {
  await expect(page.locator("button:disabled:visible")).toHaveCount(0);
  await expect(page.getByRole("heading", { level: 1 })).toHaveCount(1);
  await page.screenshot({ path: test.info().outputPath(`${name}.png`), fullPage: true });
  expect(await page.evaluate(() => document.documentElement.scrollWidth), name).toBe(
    page.viewportSize()?.width,
  );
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
  const serious = violations.filter(({ impact }) => impact === "serious" || impact === "critical");
  expect(serious, name).toEqual([]);
}

/** For a state that a flow passes through: light on a desk, and dark on a phone. */
export async function checkInPassing(page: Page, name: string) {
  await page.emulateMedia({ colorScheme: "dark" });
  await page.setViewportSize({ width: 360, height: 860 });
  await checkLook(page, `${name}-phone`);
  await page.emulateMedia({ colorScheme: "light" });
  await page.setViewportSize({ width: 1440, height: 900 });
  await checkLook(page, name);
}

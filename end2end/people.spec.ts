import { expect } from "@playwright/test";
import { addAuthenticator, test } from "./gate.js";

test("signing in takes no name, and leads back to the action", async ({ page, gate }) => {
  await gate.enrol(page, "first", "admin");
  await page.getByRole("button", { name: "Sign out" }).click();
  await expect(page).toHaveURL(/\/login$/);

  const action = await gate.write("config/a", "1");
  await page.goto(action.url);
  await page.getByRole("button", { name: "Sign in" }).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Create config/a");
});

test("an admin confirms a newcomer, who can then approve", async ({ page, gate, browser }) => {
  await gate.enrol(page, "first", "admin");
  const newcomer = await browser.newPage();
  await addAuthenticator(newcomer);
  await gate.enrol(newcomer, "second", "approver");
  await expect(newcomer.getByRole("heading", { level: 1 })).toHaveText("Almost there");

  await page.getByRole("link", { name: "People" }).click();
  await page.getByRole("button", { name: "Confirm second" }).click();
  await expect(page.getByRole("row", { name: "second" })).toContainText("Active");

  const action = await gate.write("config/a", "1");
  await newcomer.goto(action.url);
  await newcomer.getByRole("button", { name: "Approve" }).click();
  await expect(newcomer.getByRole("article").getByRole("status")).toContainText("Approved");
  expect((await gate.commit(action)).status).toBe("succeeded");
  await newcomer.close();
});

for (const [name, algorithm] of [
  ["ES256", -7],
  ["RS256", -257],
] as const) {
  test(`a passkey that signs with ${name} holds at commit`, async ({ page, gate }) => {
    // The browser is offered one algorithm, as if its authenticator knew no other.
    await page.route("**/console/begin_prompt", async (route) => {
      const response = await route.fetch({ headers: await route.request().allHeaders() });
      const options = JSON.parse(await response.json());
      options.pubKeyCredParams &&= options.pubKeyCredParams.filter(
        ({ alg }: { alg: number }) => alg === algorithm,
      );
      expect(options.pubKeyCredParams).not.toEqual([]);
      await route.fulfill({ response, body: JSON.stringify(JSON.stringify(options)) });
    });
    await gate.enrol(page, "first", "admin");
    await page.unrouteAll();

    const action = await gate.write("config/a", "1");
    await page.goto(action.url);
    await page.getByRole("button", { name: "Approve" }).click();
    await expect(page.getByRole("article").getByRole("status")).toContainText("Approved");
    expect((await gate.commit(action)).status).toBe("succeeded");
  });
}

test("pages opened at another address say where they work", async ({ page, gate }) => {
  await page.goto(`${gate.url.replace("localhost", "127.0.0.1")}/login`);
  await page.getByRole("button", { name: "Sign in" }).click();
  await expect(page.getByRole("alert")).toContainText(`only at ${gate.url}`);
});

// Managing people, passkeys, sessions and agents.

import { expect } from "@playwright/test";
import jsQR from "jsqr";
import { PNG } from "pngjs";
import {
  button,
  enrol,
  expectStatus,
  newBrowser,
  pressByKeyboard,
  test,
  typeInto,
} from "./gate.js";
import { checkLookInBothLayouts } from "./look.js";

test("signing in takes no name, and leads back to the action", async ({ page, gate }) => {
  await gate.enrol(page, "first", "admin");
  await page.getByRole("button", { name: "Sign out" }).click();
  await expect(page).toHaveURL(/\/login$/);

  const action = await gate.write("config/a", "1");
  await page.goto(action.url);
  await page.getByRole("button", { name: "Sign in" }).click();
  await expect(page.getByRole("heading", { level: 1 })).toHaveText("Create config/a");
});

test("people are invited, grouped and revoked by keyboard, with two admins", async ({
  page,
  gate,
}) => {
  await gate.enrol(page, "first", "admin");
  const second = await gate.addColleague(page, "second", "admin");
  const form = page.getByRole("form", { name: "Invite someone" });
  await typeInto(form.getByLabel("Name"), "third");
  await typeInto(form.getByLabel("Groups"), "dba, finance");
  await page.keyboard.press("Enter");
  const third = await newBrowser(page);
  await enrol(third, await page.locator(".one-time-secret code").innerText());
  await expect(third.getByRole("heading", { level: 1 })).toHaveText("Almost there");

  await pressByKeyboard(page.getByRole("link", { name: "Done" }));
  const member = page.getByRole("region", { name: "third" });
  await expect(member).toContainText("another admin must confirm");
  await second.goto(page.url());
  await pressByKeyboard(button(second, "Confirm third"));
  await expect(second.getByRole("region", { name: "third" })).not.toContainText(
    "asks for these permissions",
  );
  await third.goto((await gate.write("config/a", "1")).url);
  await pressByKeyboard(button(third, "Approve"));
  await expectStatus(third, "approved");

  await page.reload();
  await pressByKeyboard(member.locator("summary"));
  await typeInto(member.getByLabel("Groups"), "dba");
  await pressByKeyboard(button(member, "Save"));
  await expect(member.getByRole("heading")).toHaveText("third approver, group dba");
  await pressByKeyboard(member.locator("summary"));
  await pressByKeyboard(button(member, "Revoke"));
  await expect(member).toHaveCount(0);
  await third.reload();
  await expect(third).toHaveURL(/login/);
});

test("a phone is added by its QR code, and its session and passkey are ended", async ({
  page,
  gate,
}) => {
  await gate.enrol(page, "first", "admin");
  await page.goto(`${gate.url}/people`);
  await pressByKeyboard(button(page, "Add a passkey"));
  const { data, width, height } = PNG.sync.read(
    await page.getByRole("img", { name: "QR code" }).screenshot(),
  );
  const link = jsQR.default(new Uint8ClampedArray(data), width, height)?.data ?? "";
  await expect(page.locator(".one-time-secret code")).toHaveText(link);

  // Another passkey on this device would overwrite the existing one.
  await page.goto(link);
  await pressByKeyboard(button(page, "Create passkey"));
  await expect(page.getByRole("alert")).toContainText("already has your passkey");
  const phone = await newBrowser(page);
  await enrol(phone, link);
  await page.goto(`${gate.url}/people`);
  await pressByKeyboard(button(page, "End session").first());
  await expect(button(page, "End session")).toHaveCount(1);
  await phone.reload();
  await pressByKeyboard(button(phone, "Sign in"));
  await expect(button(phone, "Sign out")).toBeVisible();
  await pressByKeyboard(button(page, "Remove").last());
  await expect(button(page, "Remove")).toHaveCount(0);
  await phone.reload();
  await pressByKeyboard(button(phone, "Sign in"));
  await expect(phone.getByRole("alert")).toContainText("revoked");
});

test("a lost passkey is replaced from the command line, and another admin confirms it", async ({
  page,
  gate,
}) => {
  await gate.enrol(page, "first", "admin");
  await gate.addColleague(page, "second", "admin");
  const device = await newBrowser(page);
  await device.goto(gate.run("people", "recover", "second"));
  await pressByKeyboard(button(device, "Create passkey"));
  await expect(device.getByRole("status")).toContainText("once another admin has confirmed it");

  await page.goto(gate.url);
  await pressByKeyboard(page.getByRole("complementary").getByRole("link"));
  await expect(page).toHaveURL(/people/);
  await checkLookInBothLayouts(page, "recovery");
  await pressByKeyboard(button(page, "Confirm the passkey of second"));
  await expect(page.getByRole("complementary")).toHaveCount(0);
  await pressByKeyboard(device.getByRole("link", { name: "Done" }));
  await pressByKeyboard(button(device, "Sign in"));
  await expect(button(device, "Sign out")).toBeVisible();
});

test("an agent is added, rotated and revoked by keyboard", async ({ page, gate }) => {
  await gate.enrol(page, "first", "admin");
  await pressByKeyboard(page.getByRole("link", { name: "Agents" }));
  await typeInto(page.getByLabel("Name"), "nightly");
  for (const name of ["Add agent", "Rotate the token of nightly"]) {
    await pressByKeyboard(button(page, name));
    const token = await page.locator(".one-time-secret code").innerText();
    expect((await gate.write("a", "1")).status).toBe(name === "Add agent" ? "succeeded" : 401);
    gate.token = token;
    expect((await gate.write("b", "1")).status).toBe("succeeded");
    await pressByKeyboard(page.getByRole("link", { name: "Done" }));
  }
  await pressByKeyboard(button(page, "Revoke nightly"));
  await expect(page.getByRole("main")).not.toContainText("nightly");
  expect((await gate.write("c", "1")).status).toBe(401);
});

test("a revoked person's agent is frozen until an admin gives it an owner", async ({
  page,
  gate,
}) => {
  await gate.enrol(page, "first", "admin");
  await gate.addColleague(page, "leaver", "approver");
  gate.token = gate.run("agents", "add", "theirs", "--role", "coder", "--owner", "leaver");
  gate.run("people", "revoke", "leaver");
  expect((await gate.write("a", "1")).reason).toBe("frozen");

  await page.goto(`${gate.url}/agents`);
  await checkLookInBothLayouts(page, "ownerless");
  await pressByKeyboard(button(page, "Set owner of theirs"));
  await expect(page.getByRole("main")).toContainText("theirs role coder, owned by first");
  expect((await gate.write("a", "1")).status).toBe("succeeded");
});

for (const [name, algorithm] of [
  ["ES256", -7],
  ["RS256", -257],
] as const) {
  test(`a passkey that signs with ${name} holds at commit`, async ({ page, gate }) => {
    // The browser is offered one algorithm, as if its authenticator supported no other.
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
    await expectStatus(page, "approved");
    expect((await gate.commit(action)).status).toBe("succeeded");
  });
}

test("pages opened at another address say where they work", async ({ page, gate }) => {
  await page.goto(`${gate.url.replace("localhost", "127.0.0.1")}/login`);
  await page.getByRole("button", { name: "Sign in" }).click();
  await expect(page.getByRole("alert")).toContainText(`only at ${gate.url}`);
});

// Passkeys as older browsers, password managers and syncing devices provide them.

import { expect, type Page } from "@playwright/test";
import { button, expectStatus, type Gate, test } from "./gate.js";

async function signInAndApprove(page: Page, gate: Gate, path: string) {
  await button(page, "Sign out").click();
  const action = await gate.write(path, "1");
  await page.goto(action.url);
  await button(page, "Sign in").click();
  await button(page, "Approve").click();
  await expectStatus(page, "approved");
  return action;
}

test("a browser without WebAuthn's JSON methods can use passkeys", async ({ page, gate }) => {
  await page.addInitScript(() => {
    Reflect.deleteProperty(PublicKeyCredential, "parseCreationOptionsFromJSON");
    Reflect.deleteProperty(PublicKeyCredential, "parseRequestOptionsFromJSON");
    Reflect.deleteProperty(PublicKeyCredential.prototype, "toJSON");
  });
  await gate.enrol(page, "first", "admin");
  expect(await page.evaluate(() => "toJSON" in PublicKeyCredential.prototype)).toBe(false);
  const action = await signInAndApprove(page, gate, "config/a");
  expect((await gate.commit(action)).status).toBe("succeeded");
});

test("an extension's credential, which is a plain object, signs", async ({ page, gate }) => {
  await page.addInitScript(() => {
    const { credentials } = navigator;
    for (const method of ["create", "get"] as const) {
      const native = credentials[method].bind(credentials) as (options: object) => Promise<unknown>;
      credentials[method] = async (options: object = {}) => {
        const { id, type, rawId, response } = (await native(options)) as PublicKeyCredential;
        const plain: Record<string, unknown> = {};
        for (const name in response) {
          const value = Reflect.get(response, name);
          if (value instanceof ArrayBuffer) plain[name] = new Uint8Array(value);
        }
        return { id, type, rawId, response: plain };
      };
    }
  });
  await gate.enrol(page, "first", "admin");
  const action = await signInAndApprove(page, gate, "config/a");
  expect((await gate.commit(action)).status).toBe("succeeded");
});

test("a passkey keeps working once it is synced", async ({ page, gate, authenticator }) => {
  const { session, authenticatorId } = authenticator;
  /** Moves the passkey to a store whose counter starts again from zero. */
  async function move(isSynced: boolean) {
    const { credentials } = await session.send("WebAuthn.getCredentials", { authenticatorId });
    await session.send("WebAuthn.clearCredentials", { authenticatorId });
    for (const old of credentials) {
      const credential = {
        ...old,
        signCount: 0,
        backupEligibility: isSynced,
        backupState: isSynced,
      };
      await session.send("WebAuthn.addCredential", { authenticatorId, credential });
    }
  }
  await gate.enrol(page, "first", "admin");
  const before = await signInAndApprove(page, gate, "config/a");

  await move(true);
  const after = await signInAndApprove(page, gate, "config/b");
  for (const action of [before, after])
    expect((await gate.commit(action)).status).toBe("succeeded");

  // A passkey that cannot be synced, and whose counter falls, has been copied.
  await move(false);
  await button(page, "Sign out").click();
  await button(page, "Sign in").click();
  await expect(page.getByRole("alert")).toContainText(/copied|refused/);
});

test("a browser with no passkeys at all is told so", async ({ page, gate }) => {
  await page.addInitScript(() => Reflect.deleteProperty(window, "PublicKeyCredential"));
  await page.goto(`${gate.url}/login`);
  await button(page, "Sign in").click();
  await expect(page.getByRole("alert")).toContainText("cannot use passkeys");
});

// Measures how fast the approver's pages are in Chromium. This prints figures and sets no limits.

import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, type Page } from "@playwright/test";
import { button, test } from "./gate.js";

const ROUNDS = 21;
const now = () => performance.timeOrigin + performance.now();

async function report(name: string, measure: (round: number) => Promise<number>) {
  const times = [];
  for (let round = 0; round < ROUNDS; round++) times.push(await measure(round));
  times.sort((a, b) => a - b);
  const [median, slowest] = [times[ROUNDS >> 1], times[ROUNDS - 1]].map((time) => time?.toFixed(1));
  console.log(`${name}: median ${median} ms, slowest ${slowest} ms`);
}

/** Returns the milliseconds from the start of a navigation until Approve can be pressed. */
async function timeUntilUsable(page: Page, url: string) {
  await page.goto(url, { waitUntil: "commit" });
  const time = await page.waitForFunction(
    () => document.querySelector(".sign .primary:enabled") && performance.now(),
  );
  return Number(await time.jsonValue());
}

test.beforeEach(({ page, gate }) => gate.enrol(page, "first", "admin"));

test("the latency of a proposal and of an approval", async ({ page, gate }) => {
  await report("a proposal appears in an open queue", async (round) => {
    await page.waitForTimeout(200);
    const seen = page.waitForFunction(
      (name) =>
        document.body.textContent?.includes(name) && performance.timeOrigin + performance.now(),
      `config/seen-${round}.`,
    );
    const sent = now();
    await gate.write(`config/seen-${round}.`, "1");
    return Number(await (await seen).jsonValue()) - sent;
  });
  await report("a signature wakes its agent", async (round) => {
    const { id, url } = await gate.write(`config/signed-${round}`, "1");
    const headers = { authorization: `Bearer ${gate.token}` };
    const woken = fetch(`${gate.url}/v1/actions/${id}?wait=60`, { headers }).then(now);
    await page.goto(url);
    const signed = page.waitForResponse("**/finish_prompt");
    await button(page, "Approve").click();
    return (await woken) - (await signed).request().timing().startTime;
  });
  const wasm = await page.locator("link[href$='.wasm']").getAttribute("href");
  const { headers } = await fetch(gate.url + wasm);
  console.log(`WASM, compressed: ${headers.get("content-length")} bytes`);
});

test("a long queue", async ({ page, gate }) => {
  const propose = async (worker: number) => {
    for (let number = worker; number < 10_000; number += 16) {
      await gate.write(`config/${number}`, "1", { run: `run-${number % 100}` });
    }
  };
  await Promise.all(Array.from({ length: 16 }, (_, worker) => propose(worker)));
  await report("the queue, with 10,000 pending", () => timeUntilUsable(page, gate.url));
  await expect(page).toHaveTitle(/^\(10000\)/);
  await report("a search of it", (round) =>
    timeUntilUsable(page, `${gate.url}/?q=run:run-${round}+create`),
  );
});

test("a long diff", async ({ page, gate }) => {
  const lines = (word: string) =>
    Array.from({ length: 10_000 }, (_, line) => `  setting_${line} = "${word} ${line}"\n`).join("");
  mkdirSync(join(gate.folder, "repo/config"));
  writeFileSync(join(gate.folder, "repo/config/large"), lines("before"));
  const { url } = await gate.write("config/large", lines("after"));
  await report("a card with a 20,000-line diff", () => timeUntilUsable(page, url));
  await report("the same, side by side", () => timeUntilUsable(page, `${url}?split=true`));
});

// Notifications, as a real web server and a real mail server receive them.

import { execFile } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { promisify } from "node:util";
import { expect } from "@playwright/test";
import { SMTPServer } from "smtp-server";
import { Webhook } from "standardwebhooks";
import { binary, test } from "./gate.js";

const run = promisify(execFile);
const secret = `whsec_${Buffer.alloc(32, 7).toString("base64")}`;

test("each channel gets a link and no argument, and following it decides nothing", async ({
  page,
  gate,
}) => {
  const [key, cert] = [join(gate.folder, "key.pem"), join(gate.folder, "cert.pem")];
  const subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"];
  const leaf = ["-addext", "basicConstraints=CA:FALSE", "-keyout", key, "-out", cert];
  await run("openssl", ["req", "-x509", "-newkey", "rsa:2048", "-nodes", ...subject, ...leaf]);
  const received = new Map<string, { body: string; headers: Record<string, string> }>();
  const web = createServer(async (request, response) => {
    const headers = request.headers as Record<string, string>;
    received.set(request.url ?? "", { body: await text(request), headers });
    response.end();
  }).listen(0, "127.0.0.1");
  const smtp = new SMTPServer({
    key: readFileSync(key),
    cert: readFileSync(cert),
    onAuth: ({ username, password }, _, done) =>
      done(password === "p@ss" ? null : new Error("wrong password"), { user: username }),
    disableReverseLookup: true,
    async onData(stream, { envelope }, done) {
      const body = (await text(stream)).replaceAll("=\r\n", "");
      received.set("mail", {
        body,
        headers: { to: envelope.rcptTo.map(({ address }) => address).join() },
      });
      done();
    },
  });
  smtp.on("error", () => {});
  const mail = smtp.listen(0, "127.0.0.1");
  await Promise.all([once(web, "listening"), once(mail, "listening")]);
  const [webPort, mailPort] = [web, mail].map((server) => (server.address() as AddressInfo).port);
  try {
    await gate.enrol(page, "first", "admin");
    await gate.stop();
    appendFileSync(
      join(gate.folder, "countersign.toml"),
      `
[notify]
chat = { kind = "slack", url = "http://127.0.0.1:${webPort}/chat" }
phone = { kind = "ntfy", url = "http://127.0.0.1:${webPort}/phone" }
backend = { kind = "webhook", url = "http://127.0.0.1:${webPort}/backend", secret = "${secret}" }
mail = { kind = "email", url = "smtp://gate:p%40ss@localhost:${mailPort}?tls=required", from = "gate@example.com", addresses = ["ops@example.com"] }
`,
    );
    const tryMail = () =>
      run(binary, ["notify", "test", "mail"], { cwd: gate.folder, env: gate.env });
    await expect(tryMail()).rejects.toThrow(/certificate/);
    gate.env.SSL_CERT_FILE = cert;
    await gate.serve();
    const hostile = "<!channel> HOSTILE\r\nBcc: all@example.com";
    const action = await gate.write("config/HOSTILE", hostile, { reason: hostile, run: hostile });
    await expect.poll(() => received.size).toBe(4);

    for (const { body } of received.values()) {
      expect(body).toContain(action.url);
      expect(body).not.toContain("HOSTILE");
    }
    const { body = "", headers = {} } = received.get("/backend") ?? {};
    expect(new Webhook(secret).verify(body, headers)).toMatchObject({
      type: "action.needs_approval",
    });
    expect(received.get("/phone")?.headers).toMatchObject({ click: action.url });
    expect(received.get("mail")?.headers).toEqual({ to: "ops@example.com" });

    // A link scanner may have the reader's session, so following a link must not decide anything.
    for (const link of received.get("mail")?.body.match(/http:\S+/g) ?? []) await page.goto(link);
    await expect(page.getByRole("button", { name: "Approve" })).toBeEnabled();
    expect((await gate.commit(action)).status).toBe("needs_approval");

    await tryMail();
    expect(received.get("mail")?.body).toContain("A test.");
  } finally {
    web.close();
    smtp.close();
  }
});

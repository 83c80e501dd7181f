import { defineConfig } from "@playwright/test";

export default defineConfig({
  testMatch: "conformance.ts",
  forbidOnly: true,
  workers: 1,
  reporter: "list",
  timeout: 300_000,
});

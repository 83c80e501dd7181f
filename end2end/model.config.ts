import { defineConfig } from "@playwright/test";

export default defineConfig({ testMatch: "model.ts", reporter: "list", timeout: 300_000 });

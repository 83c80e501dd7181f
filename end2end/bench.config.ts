import { defineConfig } from "@playwright/test";
import tests from "./playwright.config.js";

export default defineConfig({ ...tests, testMatch: "bench.ts", workers: 1, timeout: 600_000 });

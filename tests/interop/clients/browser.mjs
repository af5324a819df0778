// Drives Chromium. Each line of stdin is a JSON step, `[number, method, ...arguments]`, which is
// run on the page, and its result is printed. `getReport` returns the page's errors and the origins
// that it requested.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

// Unlike `import`, this looks in NODE_PATH, where the pinned packages are.
const { chromium } = createRequire(import.meta.url)("playwright-core");
const browser = await chromium.launch({ executablePath: process.argv[2] });
const page = await browser.newPage({ viewport: { width: 1280, height: 860 } });
const [errors, origins] = [[], new Set()];

page.on("pageerror", (error) => errors.push(error.message));
page.on("dialog", (dialog) => errors.push(`a dialog: ${dialog.message()}`));
page.on("console", (message) => {
  const isError = ["error", "warning"].includes(message.type());
  if (isError && !message.text().includes("status of 401")) errors.push(message.text());
});
page.on("request", (request) => origins.add(new URL(request.url()).origin));

const customMethods = {
  pressKey: (key) => page.keyboard.press(key),
  typeText: (text) => page.keyboard.type(text),
  waitForVisible: (selector) => page.locator(selector).first().waitFor(),
  getReport: () => ({ errors, origins: [...origins] }),
};

for await (const line of createInterface({ input: process.stdin })) {
  const [step, method, ...args] = JSON.parse(line);
  try {
    const value = await (customMethods[method] ?? page[method].bind(page))(...args);
    console.log(JSON.stringify({ step, value: /^(goto|screenshot)$/.test(method) ? null : value }));
  } catch (error) {
    console.log(JSON.stringify({ step, error: error.message }));
  }
}
await browser.close();

// A user of the console, in Chromium. The Rust tests start the server and say where it is.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import axe from "axe-core";
import { chromium } from "playwright-core";

/** @param {string} name */
export function setting(name) {
  return process.env[name] ?? assert.fail(`${name} is not set`);
}

const LOOKS = /** @type {const} */ ([
  ["dark", "dark", 1280],
  ["narrow", "light", 375],
  ["light", "light", 1280],
]);

export class Visitor {
  /** @type {string[]} */
  complaints = [];
  /** How many forms are still expected to be refused, which Chromium logs as an error. */
  refusals = 0;

  /** @param {import("playwright-core").Page} page */
  constructor(page) {
    this.page = page;
    page.on("pageerror", (error) => this.complaints.push(String(error)));
    page.on("console", (message) => {
      if (this.refusals > 0 && message.text().includes("status of 422")) this.refusals -= 1;
      else if (["error", "warning"].includes(message.type())) this.complaints.push(`${message.text()} (${message.location().url})`);
    });
    page.on("request", (request) => {
      if (!request.url().startsWith("data:") && !request.url().startsWith(setting("CONSOLE_URL"))) this.complaints.push(`${request.url()} is not the server's`);
    });
  }

  /**
   * Holds the page to axe-core and to the screen's width: light, dark and narrow.
   * @param {string} name Of its pictures, which are kept if FORMWORK_SCREENSHOTS names a directory.
   */
  async look(name) {
    const { page } = this;
    await page.waitForLoadState();
    await page.evaluate(axe.source);
    for (const [look, colorScheme, width] of LOOKS) {
      await page.emulateMedia({ colorScheme });
      await page.setViewportSize({ width, height: 720 });
      const pictures = process.env.FORMWORK_SCREENSHOTS;
      if (pictures) await page.screenshot({ path: `${pictures}/${name}-${look}.png`, fullPage: true, caret: "initial" });
      /** @type {axe.AxeResults} */
      const { violations, passes } = await page.evaluate("axe.run({ preload: false })");
      assert.ok(passes.length > 0, "axe-core checked nothing");
      for (const { id, impact, nodes } of violations) {
        this.complaints.push(`${name}, ${look}: ${id} (${impact}) at ${nodes.map((node) => node.target).join("; ")}`);
      }
      if ((await page.evaluate(() => document.documentElement.scrollWidth)) > width) this.complaints.push(`${name}, ${look}: too wide`);
    }
  }

  /** @param {Record<string, string>} values By label. */
  async fill(values) {
    for (const [label, value] of Object.entries(values)) {
      const field = this.page.getByLabel(label, { exact: true });
      if ((await field.evaluate((element) => element.tagName)) === "SELECT") {
        await field.selectOption({ label: await field.locator("option", { hasText: value }).first().innerText() });
      } else {
        await field.fill(value);
      }
    }
  }

  /**
   * Follows a link or presses a button, by keyboard, and waits for the page that it leads to.
   * @param {string} name
   */
  async press(name) {
    const { page } = this;
    const control = page.getByRole("link", { name, exact: true }).or(page.getByRole("button", { name, exact: true })).first();
    await control.waitFor();
    await Promise.all([page.waitForEvent("load"), control.press("Enter")]);
  }

  /** @param {string} name Of a disclosure. */
  async open(name) {
    await this.page.locator("summary").getByText(name, { exact: true }).first().press("Enter");
  }

  /**
   * Waits, without reloading, until the page or a part of it says this.
   * @param {string | RegExp} text
   */
  async see(text, part = "body") {
    await this.page.locator(part).getByText(text).filter({ visible: true }).first().waitFor();
  }

  /** @param {string} name A link that gives a file. */
  async download(name) {
    const [download] = await Promise.all([this.page.waitForEvent("download"), this.page.getByRole("link", { name }).click()]);
    await download.saveAs(`${setting("CONSOLE_DOWNLOADS")}/${download.suggestedFilename()}`);
  }

  async signIn() {
    await this.fill({ Token: setting("CONSOLE_TOKEN") });
    await this.press("Sign in");
  }
}

/** @param {(visitor: Visitor) => Promise<void>} journey */
export async function visit(journey) {
  const executablePath = process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  const browser = await chromium.launch({ executablePath, args: ["--no-proxy-server", "--disable-quic"] });
  // The server's CA is its own.
  const page = await browser.newPage({ ignoreHTTPSErrors: true, permissions: ["clipboard-read", "clipboard-write"] });
  // The limit is only there to end a test that has failed.
  page.setDefaultTimeout(Number(process.env.CONSOLE_PATIENCE ?? 300) * 1000);
  const visitor = new Visitor(page);
  try {
    await page.goto(setting("CONSOLE_URL"));
    await journey(visitor);
    assert.deepEqual(visitor.complaints, []);
  } catch (error) {
    console.error(`At ${page.url()}:\n${await page.locator("body").innerText()}\n${visitor.complaints.join("\n")}`);
    throw error;
  } finally {
    await browser.close();
  }
}

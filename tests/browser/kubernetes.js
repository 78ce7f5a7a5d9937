// From an empty server to a kubeconfig and a second member, with lab hosts.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { setting, visit } from "./visitor.js";

await visit(async (visitor) => {
  const { page } = visitor;

  /**
   * Copies the page's command, runs it on a host that has no formwork, and returns what it printed.
   * @param {string} host
   */
  async function paste(host) {
    await page.getByRole("button", { name: "Copy" }).click();
    await visitor.see("Copied");
    const command = await page.evaluate(() => navigator.clipboard.readText());
    const words = ["lab", "--dir", setting("CONSOLE_LAB"), "exec", host, "--", "sh", "-c", `rm /usr/local/bin/formwork; ${command}`];
    return execFileSync("formwork", words, { encoding: "utf8" });
  }

  visitor.refusals = 2;
  await visitor.fill({ Token: "a guess" });
  await visitor.press("Sign in");
  await visitor.see("not one of this server's tokens");
  await visitor.look("sign-in");
  await visitor.signIn();
  await visitor.see("No clusters yet");
  await visitor.look("fleet-empty");

  await visitor.press("New cluster");
  await visitor.look("new");
  await visitor.fill({ Name: "<b>Edge</b>", Domain: "example.com", Version: "Kubernetes", "Control-plane nodes": "1," });
  assert.ok(await page.getByLabel("API VIP").isHidden(), "one node holds no VIPs");
  await page.getByText("Networks and proxy").click();
  await visitor.fill({ "Machine network": "198.51.100.0/24" });
  await visitor.press("Create cluster");
  await visitor.see('"<b>Edge</b>" is not a cluster name');
  await visitor.look("new-refused");
  await visitor.fill({ Name: "edge" });
  await visitor.press("Create cluster");
  await visitor.look("add-hosts");

  await paste("node-1");
  await visitor.see(/198\.51\.100\.0\/24/, "#checks");
  await visitor.look("failing-check");
  await visitor.press("Settings");
  await visitor.look("settings");
  await visitor.fill({ "Machine network": "192.0.2.0/24" });
  await visitor.press("Save settings");
  await visitor.see("Ready to install");

  await visitor.press("node-1");
  await visitor.look("host");
  await visitor.fill({ Name: "edge-1" });
  await visitor.press("Save host");
  await visitor.press("Review and install");
  await visitor.see("No disk is erased");
  await visitor.look("review");
  await visitor.press("Install");
  await visitor.see("Installed", "#state");
  await visitor.see("12 of 12 available");
  await visitor.look("installed");
  await visitor.download("Download kubeconfig");

  await visitor.press("Members");
  await visitor.press("Add a machine");
  await visitor.look("invitation");
  const printed = await paste("node-2");
  await visitor.press("See the requests");
  await visitor.see("Waiting for approval");
  await visitor.look("join-requests");
  await visitor.press("Review node-2");
  assert.ok(printed.includes(await page.locator(".fingerprint").innerText()), printed);
  await visitor.fill({ Role: "Worker" });
  await visitor.look("join");
  await visitor.press("Approve");
  await page.locator("#members tr", { hasText: "node-2" }).getByText("Healthy", { exact: true }).waitFor();
  await page.locator("#joins").waitFor({ state: "detached" });
  await visitor.look("members");
  await visitor.press("Network");
  await visitor.see("192.0.2.12", "#map");
  await visitor.look("network");

  await visitor.press("Operators");
  await visitor.see("kube-apiserver");
  await visitor.look("operators");
  await visitor.press("Events");
  await visitor.fill({ "Find events": "is now installed" });
  await visitor.press("Find");
  await visitor.see("is now installed", "tbody");
  await visitor.press("Sign out");
  await page.goto(setting("CONSOLE_URL"));
  await visitor.see("Sign in");
});

// From an empty server to a kubeconfig, with lab hosts.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";

import { setting, visit } from "./visitor.js";

await visit(async (visitor) => {
  const { page } = visitor;

  /**
   * Copies the page's command, and runs it on a host until the lab ends.
   * @param {string} host
   */
  async function paste(host) {
    await page.getByRole("button", { name: "Copy" }).click();
    await visitor.see("Copied");
    const command = await page.evaluate(() => navigator.clipboard.readText());
    const script = `rm /usr/local/bin/formwork; exec >/var/log/agent.log 2>&1; ${command}`;
    spawn("formwork", ["lab", "--dir", setting("CONSOLE_LAB"), "exec", host, "--", "sh", "-c", script], { stdio: "ignore" }).unref();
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
  await visitor.see("8 of 8 available");
  await visitor.look("installed");
  await visitor.download("Download kubeconfig");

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

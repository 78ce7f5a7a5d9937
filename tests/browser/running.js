// The life of the cluster that kubernetes.js has installed: settings, an upgrade, a restore and a dead member.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";

import { setting, visit } from "./visitor.js";

/** @param {string} words Of kubectl, with the kubeconfig that was downloaded last. */
function kubectl(words) {
  const kubeconfig = `${setting("CONSOLE_DOWNLOADS")}/kubeconfig`;
  return execFileSync("kubectl", ["--kubeconfig", kubeconfig, ...words.split(" ")], { encoding: "utf8", stdio: "pipe" });
}

await visit(async (visitor) => {
  const { page } = visitor;

  /** @param {string} title Of the newest such operation. */
  async function isDone(title) {
    const row = page.locator("#operations tbody tr", { has: page.locator("th", { hasText: title }) }).first();
    await row.locator(".badge", { hasText: /Done|Failed/ }).waitFor();
    assert.equal(await row.locator(".badge").innerText(), "Done", await row.innerText());
  }

  await visitor.signIn();
  await visitor.press("Releases");
  await page.getByLabel("Release bundle").setInputFiles(setting("CONSOLE_RELEASE"));
  await visitor.press("Add release");
  await visitor.see(/Kubernetes 1\.34/, "#releases");
  await visitor.look("releases");

  await visitor.press("Clusters");
  await visitor.press("edge");
  await visitor.press("Kubeconfigs");
  await visitor.fill({ User: "alice", Role: "Admin" });
  await visitor.press("Issue kubeconfig");
  await visitor.look("kubeconfig");
  await visitor.download("Save the file");
  assert.match(kubectl("auth whoami"), /alice/);

  await visitor.press("Operations");
  await visitor.press("Rehearse");
  await isDone("Rehears");
  await visitor.press("Upgrade");
  await visitor.see("Waiting", "#nodes");
  await visitor.look("upgrading");
  await isDone("Upgrade");
  assert.equal(kubectl("get nodes").match(/ v1\.34\./g)?.length, 2);

  await visitor.press("Settings");
  await visitor.press("Kubernetes");
  await visitor.fill({ Kubelet: "  maxPods: 123\n  serializeImagePulls: false" });
  await visitor.press("Preview changes");
  await visitor.see("node-2: kubelet", "#preview");
  await visitor.look("preview");
  await visitor.press("Apply");
  await isDone("Change");
  await visitor.look("operations");

  kubectl("create namespace before");
  await visitor.press("Snapshots");
  await visitor.press("Take a snapshot");
  const taken = page.locator("#snapshots tbody tr", { hasText: "On request" });
  await taken.getByRole("link", { name: "Restore" }).waitFor();
  await page.locator("#running").waitFor({ state: "detached" });
  await visitor.look("snapshots");
  kubectl("create namespace after");
  await visitor.press((await taken.getByRole("link", { name: "Restore" }).getAttribute("aria-label")) ?? "");
  await visitor.fill({ "Type edge to restore it": "edge" });
  await visitor.look("restore");
  await visitor.press("Restore the snapshot");
  await isDone("Restore");
  assert.deepEqual(kubectl("get namespaces").match(/before|after/g), ["before"]);
  assert.equal(kubectl("get nodes --output jsonpath={.items[*].status.capacity.pods}"), "123 123");

  await visitor.press("Members");
  await visitor.press("node-2");
  await visitor.see("Healthy", "#host");
  await visitor.look("node");
  await visitor.press("kubelet");
  await visitor.see(/kubelet/, "#log");
  assert.doesNotMatch(await page.getByLabel("Log", { exact: true }).innerText(), /etcd/, "a worker runs no etcd");
  await visitor.look("logs");

  execFileSync("formwork", ["lab", "--dir", setting("CONSOLE_LAB"), "kill", "node-2"]);
  for (const tab of ["Members", "Hosts", "Network", "Overview"]) {
    await visitor.press(tab);
    await visitor.see("Silent");
  }
  await visitor.see(/node-2 is down/, "#diagnosis");
  await visitor.look("diagnosis");
  await visitor.press("formwork member remove node-2");
  await visitor.see("Silent", "#host");
  assert.doesNotMatch(await page.locator("main").innerText(), /checks passed|Seen just now|\bUp\b/);
  await visitor.open("Remove");
  await visitor.fill({ "Type node-2 to remove it": "node-1" });
  assert.equal(await page.locator("#remove-name:invalid").count(), 1, "the browser refuses another name");
  await visitor.fill({ "Type node-2 to remove it": "node-2" });
  await visitor.look("dead-node");
  await visitor.press("Remove node-2");
  await isDone("Remove");
  assert.doesNotMatch(kubectl("get nodes"), /node-2/);

  await visitor.press("Kubeconfigs");
  const alice = page.locator("#kubeconfigs tr", { hasText: "alice" });
  await alice.locator("summary").press("Enter");
  await visitor.look("kubeconfigs");
  await visitor.press("Revoke alice");
  await alice.getByText("Revoked", { exact: true }).waitFor();
  assert.throws(() => kubectl("get nodes"), /Forbidden|Unauthorized/);
});

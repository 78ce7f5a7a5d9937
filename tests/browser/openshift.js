// From an empty server to an OpenShift cluster's kubeconfig. The Rust test plays three machines, then breaks an operator.

import assert from "node:assert/strict";

import { setting, visit } from "./visitor.js";

await visit(async (visitor) => {
  const { page } = visitor;
  await visitor.signIn();
  await visitor.press("New cluster");
  await visitor.fill({
    Name: "ocp",
    Domain: "example.com",
    Version: "OpenShift 4.20",
    "API VIP": "192.0.2.100",
    "Ingress VIP": "192.0.2.101",
    "Pull secret": setting("CONSOLE_PULL_SECRET"),
  });
  await visitor.look("openshift-new");
  await visitor.press("Create cluster");
  await visitor.see("Ready to install");
  await visitor.press("Hosts");
  await visitor.see("Download discovery ISO");
  await visitor.look("openshift-hosts");

  await visitor.press("Settings");
  await visitor.press("OLM operators");
  await page.getByLabel("nmstate", { exact: true }).check();
  await visitor.press("Preview changes");
  await visitor.see("nmstate", "#preview");
  await visitor.look("openshift-olm");
  await visitor.press("Manifests");
  await visitor.fill({ "File name": "shop.yaml", Content: "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: shop" });
  // The session ends while the user types.
  await page.context().clearCookies();
  await visitor.press("Save manifest");
  await visitor.look("sign-in-again");
  await visitor.signIn();
  await visitor.see("shop.yaml", "#manifests");
  await visitor.look("openshift-manifests");
  await visitor.press("Hosts");

  await visitor.press("node-1");
  await visitor.see("<script>alert(1)</script>");
  await visitor.fill({ "Install disk": "sdc" });
  await visitor.look("openshift-host");
  await visitor.press("Save host");
  await visitor.press("node-2");
  await page.getByLabel("Keep the bootable disk sdb").check();
  await visitor.press("Save host");
  await visitor.press("Network");
  await visitor.see("VLAN 20 · MTU 9000");
  await visitor.see("Reached", "#reach");
  await visitor.look("openshift-network");

  await visitor.press("Review and install");
  const disks = await page.locator("tbody tr").evaluateAll((rows) => rows.map((row) => row.textContent?.match(/sd\w(?= ·)/g)?.join()));
  assert.deepEqual(disks, ["sda,sdb,sdc", "sda", "sda,sdb"]);
  await visitor.see("6 disks will be erased");
  await visitor.look("openshift-review");
  await page.getByLabel("I have checked these disks").check();
  await visitor.press("Install");
  await visitor.see("Degraded", "#state");
  await visitor.see("Writing image to disk", "#timeline .legend");
  await visitor.see("Show the password");
  await visitor.look("openshift-degraded");
  await visitor.download("Download kubeconfig");
  await visitor.press("Operators");
  await visitor.see("ingress", "#diagnosis");
  await visitor.look("openshift-operators");
  await visitor.press("Events");
  await visitor.look("openshift-events");
  await visitor.download("Download logs");
  await visitor.press("Clusters");
  await visitor.look("fleet");
  await visitor.press("Tokens");
  await visitor.fill({ Name: "grafana", Policies: "viewer" });
  await visitor.look("tokens");
  await visitor.press("Create token");
  await visitor.see("save it now");
  for (const name of ["Policies", "Spare hosts", "Manual"]) {
    await visitor.press(name);
    await visitor.look(name.toLowerCase().replace(" ", "-"));
  }
  await visitor.press("Clusters");

  await visitor.press("ocp");
  await visitor.press("Settings");
  await visitor.download("Export cluster.yaml");
  await page.locator("summary", { hasText: "Delete the cluster" }).press("Enter");
  await visitor.fill({ "Type ocp to delete it": "ocp" });
  await visitor.look("openshift-settings");
  await visitor.press("Delete the cluster");
  await visitor.see("No clusters yet");
});

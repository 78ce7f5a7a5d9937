"""Takes a single node through its whole life with Red Hat's assisted-service-client.

Usage: assisted_client.py URL CA_FILE, with the token in FORMWORK_TOKEN and a pull secret in PULL_SECRET.
Something else must boot a host into the infra-env, and play its agent, installer and controller.
"""

import base64
import json
import os
import sys
import time
from collections.abc import Callable

from assisted_service_client import ApiClient, Configuration, api, models
from assisted_service_client.rest import ApiException


def wait_until(condition: Callable[[], bool]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)


def main(url: str, ca_file: str) -> None:
    configuration = Configuration()
    configuration.host = f"{url}/api/assisted-install"
    configuration.ssl_ca_cert = ca_file
    configuration.api_key["Authorization"] = os.environ["FORMWORK_TOKEN"]
    configuration.api_key_prefix["Authorization"] = "Bearer"
    client = ApiClient(configuration=configuration)
    installer, manifests = api.InstallerApi(client), api.ManifestsApi(client)
    secret = os.environ["PULL_SECRET"]

    assert any(version.startswith("4.20.") for version in api.VersionsApi(client).v2_list_supported_openshift_versions())
    assert installer.v2_get_cluster_default_config().cluster_network_host_prefix == 23
    assert len(api.OperatorsApi(client).v2_list_bundles()) == 2
    new = models.ClusterCreateParams(
        name="demo",
        openshift_version="4.20",
        pull_secret=secret,
        high_availability_mode="None",
        user_managed_networking=True,
        cluster_networks=[models.ClusterNetwork(cidr="10.64.0.0/14", host_prefix=24)],
    )
    cluster = installer.v2_register_cluster(new).id
    assert [found["id"] for found in installer.v2_list_clusters()] == [cluster]
    changed = installer.v2_update_cluster(cluster, models.V2ClusterUpdateParams(base_dns_domain="example.com"))
    assert (changed.base_dns_domain, changed.cluster_networks[0].cidr) == ("example.com", "10.64.0.0/14")
    assert installer.v2_get_preflight_requirements(cluster).ocp.master.quantitative.cpu_cores == 8

    content = base64.b64encode(b"apiVersion: v1\nkind: Namespace\nmetadata: {name: site}\n").decode()
    manifests.v2_create_cluster_manifest(cluster, models.CreateManifestParams(file_name="site.yaml", content=content))
    assert [found["file_name"] for found in manifests.v2_list_cluster_manifests(cluster)] == ["site.yaml"]

    infra_env = installer.register_infra_env(
        models.InfraEnvCreateParams(name="demo", pull_secret=secret, cluster_id=cluster)
    ).id
    wait_until(lambda: installer.v2_get_cluster(cluster).status == "ready")
    (host,) = installer.v2_get_cluster(cluster).hosts
    assert json.loads(host.inventory)["hostname"] == "node-1"
    renamed = installer.v2_update_host(infra_env, host.id, models.HostUpdateParams(host_name="edge"))
    assert renamed.requested_hostname == "edge"

    assert installer.v2_install_cluster(cluster).status == "preparing-for-installation"
    wait_until(lambda: installer.v2_get_cluster(cluster).install_completed_at.year > 1)
    assert installer.v2_get_cluster(cluster).status == "installed"
    assert installer.v2_get_credentials(cluster).username == "kubeadmin"
    events = api.EventsApi(client).v2_list_events(cluster_id=cluster, order="descending", limit=1)
    assert "is now installed" in events[0]["message"]

    installer.v2_deregister_cluster(cluster)
    installer.deregister_infra_env(infra_env)
    try:
        installer.v2_get_cluster(cluster)
    except ApiException as refusal:
        assert refusal.status == 404
    else:
        raise AssertionError("the cluster is still there")


if __name__ == "__main__":
    main(*sys.argv[1:])

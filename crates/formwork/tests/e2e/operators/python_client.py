"""Drives the ClusterOperator API with the official Python client. KUBECONFIG leads to a cluster without operators."""

from kubernetes import client, config, dynamic, watch

RESOURCE = ("config.openshift.io", "v1", "clusteroperators")
AVAILABLE = {"type": "Available", "status": "True", "lastTransitionTime": "2025-03-04T10:00:00Z"}


def manifest(name, **metadata):
    return {
        "apiVersion": "config.openshift.io/v1",
        "kind": "ClusterOperator",
        "metadata": {"name": name, **metadata},
        "spec": {},
    }


def refusal(call):
    try:
        call()
    except client.ApiException as error:
        return error.status
    raise AssertionError("the call succeeded")


config.load_kube_config()
api = client.CustomObjectsApi()
assert client.VersionApi().get_code().major == "1"
start = api.list_cluster_custom_object(*RESOURCE)["metadata"]["resourceVersion"]

created = api.create_cluster_custom_object(*RESOURCE, manifest("dns", labels={"tier": "core"}))
api.create_cluster_custom_object(*RESOURCE, manifest("extra"))
assert refusal(lambda: api.create_cluster_custom_object(*RESOURCE, manifest("dns"))) == 409

api.replace_cluster_custom_object_status(*RESOURCE, "dns", {**created, "status": {"conditions": [AVAILABLE]}})
assert refusal(lambda: api.replace_cluster_custom_object(*RESOURCE, "dns", created)) == 409
api.patch_cluster_custom_object(*RESOURCE, "dns", {"metadata": {"labels": {"seen": "yes"}}})
assert api.get_cluster_custom_object_status(*RESOURCE, "dns")["status"] == {"conditions": [AVAILABLE]}

first = api.list_cluster_custom_object(*RESOURCE, limit=1)
rest = api.list_cluster_custom_object(*RESOURCE, _continue=first["metadata"]["continue"])
assert [item["metadata"]["name"] for item in first["items"] + rest["items"]] == ["dns", "extra"]

operators = dynamic.DynamicClient(client.ApiClient()).resources.get(kind="ClusterOperator")
applied = operators.server_side_apply(body=manifest("extra", labels={"by": "apply"}), field_manager="script")
assert applied.metadata.labels.by == "apply"

api.delete_cluster_custom_object(*RESOURCE, "dns")
assert refusal(lambda: api.get_cluster_custom_object(*RESOURCE, "dns")) == 404

events = watch.Watch().stream(
    api.list_cluster_custom_object, *RESOURCE, label_selector="tier=core", resource_version=start, timeout_seconds=1
)
assert [event["type"] for event in events] == ["ADDED", "MODIFIED", "MODIFIED", "DELETED"]
print("done")

//! containerd. It has a socket and directories of its own, so it gets on with a Docker on the same host.

use std::path::Path;

use serde_json::{Value, json};

use super::builder::{After, ServiceBuilder};
use crate::{
    node::{
        Node,
        network::{self, USER_CONFIG, USER_PLUGINS},
        pause, registries, shutdown,
    },
    program::SYSTEM_PATH,
    state::{self, CONTAINERD_SOCKET, RUN_DIR},
};

pub fn service(node: &Node) -> ServiceBuilder<'_> {
    let mut builder = ServiceBuilder::new(node, "containerd", After::Nothing);
    let mut config = default_config(node);
    builder.merge(&mut config, &node.spec.config.containerd);
    let text = toml::to_string(&config).unwrap_or_else(|error| {
        builder.obstacle = Some(format!("has settings that TOML cannot hold ({error})"));
        String::new()
    });
    let path = builder.config("containerd.toml", text);
    builder.flag("config", path).behind_proxy();
    // With a restart comes a probe, which runs a container with these.
    let helpers = ["bin/runc", "bin/containerd-shim-runc-v2"].into_iter().filter_map(|path| node.checksum_of(path));
    builder.service.watched_text.extend(helpers.cloned());
    builder.service.env.push(("PATH", format!("{}:{SYSTEM_PATH}", node.state.path("release/bin"))));
    builder.service.env.push(("LD_LIBRARY_PATH", node.state.path("release/lib")));
    builder
}

fn default_config(node: &Node) -> Value {
    let state = &node.state;
    let cni = match node.spec.cluster.overlay {
        Some(_) => json!({"bin_dir": state.path("release/cni"), "conf_dir": state.config("cni")}),
        None => json!({"bin_dir": USER_PLUGINS, "conf_dir": USER_CONFIG}),
    };
    let runc = json!({
        "runtime_type": "io.containerd.runc.v2",
        "options": {
            "BinaryName": state.program("runc"),
            "Root": format!("{RUN_DIR}/runc"),
            "SystemdCgroup": node.host.systemd,
        },
    });
    json!({
        "version": 2,
        "root": state.path("containerd"),
        "state": format!("{RUN_DIR}/containerd"),
        "oom_score": if node.host.may_lower_oom_score { -999 } else { 0 },
        "grpc": {"address": CONTAINERD_SOCKET},
        "plugins": {
            "io.containerd.internal.v1.opt": {"path": state.path("containerd/opt")},
            "io.containerd.grpc.v1.cri": {
                "sandbox_image": pause::IMAGE,
                "restrict_oom_score_adj": !node.host.may_lower_oom_score,
                "cni": cni,
                "registry": {"config_path": state.config(registries::HOSTS)},
                "containerd": {"runtimes": {"runc": runc}},
            },
        },
    })
}

/// What the host needs before containerd starts.
pub async fn prepare_host(node: &Node) -> anyhow::Result<()> {
    if node.host.systemd {
        shutdown::have_pods_stop_first().await?;
    }
    // runc starts each container from a sealed copy of itself with an empty environment, so a runc that needs the
    // release's libraries can find them only at a fixed place.
    let link = Path::new(RUN_DIR).join("lib");
    state::private_dir(RUN_DIR)?;
    if !link.is_symlink() {
        std::os::unix::fs::symlink(node.state.path("release/lib"), link)?;
    }
    if node.spec.cluster.overlay.is_none() { network::offer_plugins(node) } else { Ok(()) }
}

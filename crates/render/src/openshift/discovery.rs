//! What a host needs to start the stock agent: the discovery Ignition, and the ramdisk of a minimal ISO or PXE boot.

use formwork_api::vocabulary::ImageType;
use formwork_core::{
    model::InfraEnv,
    value::{Proxy, TimeSources},
};
use serde_json::json;

use super::{
    CA_PATH, Error, IPV6_CONF, Ignition, Site,
    boot::archive::{self, Archive},
    chrony_conf, quote, static_network, unit,
};

/// CoreOS images reserve this much for the packed config.
const IGNITION_ROOM: usize = 256 << 10;
/// Kept free for what the server adds: its address, its CA, a token, mirrors.
const SERVER_SHARE: usize = 4 << 10;
const ANCHORS: &str = "/etc/pki/ca-trust/source/anchors";
const ONLINE: &str = "Wants=network-online.target\nAfter=network-online.target\n";

const MOTD: &str = "
This machine runs Formwork's discovery image. Installing a cluster on it will erase its disk.
To see why it does or does not register:  sudo journalctl --unit agent.service
To follow the agent's own log:            sudo journalctl --follow TAG=agent
";

/// The agent runs `chronyc` in a container, and the host's chronyd must be able to answer it.
const SELINUX_POLICY: &str = "\
(allow chronyd_t container_file_t (dir (search)))
(allow chronyd_t container_file_t (sock_file (write)))
(allow chronyd_t spc_t (unix_dgram_socket (sendto)))
";

const MULTIPATH_CONF: &str = "\
defaults {
    find_multipaths yes
    user_friendly_names yes
    enable_foreign \"^$\"
}
blacklist_exceptions {
    property \"(SCSI_IDENT_|ID_WWN)\"
}
";

/// What the server knows of an infra-env beyond its record.
#[derive(Clone, Copy, Default)]
pub struct Enrolment<'a> {
    /// For `X-Secret-Key`. Nothing, when authentication is off.
    pub token: Option<&'a str>,
    /// The image of packages that an OKD release on Fedora CoreOS needs.
    pub okd_packages: Option<&'a str>,
}

/// The config for an image of the given type. Only a full ISO has static networking here; the others need it earlier.
pub fn discovery_ignition(
    env: &InfraEnv,
    site: &Site,
    enrolment: Enrolment,
    image: ImageType,
) -> Result<Ignition, Error> {
    let mut config = Ignition::new("3.1.0");
    config.set_file("/usr/local/bin/formwork-fetch-agent", 0o755, include_str!("files/formwork-fetch-agent.sh"));
    config.enable_unit("agent.service", Some(&agent_unit(env, site, enrolment.token)));
    config.set_file(
        "/root/.docker/config.json",
        0o600,
        env.pull_secret.as_ref().map_or("{}", |secret| secret.expose()),
    );
    config.set_file("/etc/motd", 0o644, MOTD);
    config.set_file(IPV6_CONF.0, 0o644, IPV6_CONF.1);
    config.set_file("/root/assisted.cil", 0o644, SELINUX_POLICY);
    let load_policy = unit::oneshot("Let chronyd answer the agent", "", "", &["semodule", "-i", "/root/assisted.cil"]);
    config.enable_unit("selinux.service", Some(&load_policy));
    match enrolment.okd_packages {
        Some(image) => add_okd_packages(&mut config, &env.proxy, image),
        None => add_storage_and_cloud(&mut config),
    }

    if !env.ssh_keys.is_empty() {
        let mut keys = env.ssh_keys.clone();
        let mut seen = std::collections::HashSet::new();
        keys.retain(|key| seen.insert(key.clone()));
        let core = json!({"name": "core", "passwordHash": "!", "groups": ["sudo"], "sshAuthorizedKeys": keys});
        config.add(&json!({"passwd": {"users": [core]}}));
    }
    add_proxy(&mut config, &env.proxy);
    add_time_sources(&mut config, &env.time_sources);
    add_trust(&mut config, env, site);
    if image == ImageType::Full && !env.static_networks.is_empty() {
        for (path, text) in static_network::files(&env.static_networks)? {
            config.set_file(&format!("{}/{path}", static_network::FOLDER), 0o600, text);
        }
        config.set_file(static_network::SCRIPT_PATH, 0o755, static_network::SCRIPT);
        let unit = static_network::unit("local-fs.target", "NetworkManager.service", env.discovery_delay_seconds);
        config.enable_unit(static_network::UNIT_NAME, Some(&unit));
    }
    config.apply_override(&env.ignition_override)?;
    Ok(config)
}

/// Whether the infra-env's Ignition fits in an ISO.
pub(super) fn check_size(env: &InfraEnv) -> Result<(), String> {
    if env.ignition_override.len() + env.trust_bundle.len() < IGNITION_ROOM / 16 && env.static_networks.is_empty() {
        let rest =
            env.ssh_keys.iter().map(String::len).chain(env.pull_secret.iter().map(|secret| secret.expose().len()));
        // Nearly every infra-env is far too small to be worth packing.
        if rest.sum::<usize>() < IGNITION_ROOM / 16 {
            return Ok(());
        }
    }
    let config = discovery_ignition(env, &Site::default(), Enrolment::default(), env.image_type)?;
    match archive::of_ignition(&config.to_bytes()).len() + SERVER_SHARE {
        size if size > IGNITION_ROOM => Err(format!(
            "the discovery Ignition would pack to {} KiB, and an ISO has room for {}: have the override fetch large \
             files by URL, or use minimal-iso, which keeps static networking elsewhere",
            size.div_ceil(1024),
            IGNITION_ROOM / 1024
        )),
        _ => Ok(()),
    }
}

/// Brings up the network in the initrd, so that it can fetch the root file system. Empty when DHCP is enough.
pub fn ramdisk(env: &InfraEnv) -> Result<Vec<u8>, Error> {
    let mut archive = Archive::default();
    if !env.static_networks.is_empty() {
        for (path, text) in static_network::files(&env.static_networks)? {
            archive.file(&format!("{}/{path}", static_network::FOLDER), 0o600, text);
        }
        archive.file(static_network::SCRIPT_PATH, 0o755, static_network::SCRIPT);
        let after = "systemd-udev-settle.service";
        let before = "coreos-copy-firstboot-network.service";
        let path = format!("/etc/systemd/system/{}", static_network::UNIT_NAME);
        archive.file(&path, 0o644, static_network::unit(after, before, env.discovery_delay_seconds));
        archive.link(&format!("/etc/systemd/system/initrd.target.wants/{}", static_network::UNIT_NAME), &path);
    }
    if env.proxy.is_set() {
        let drop_in = format!("[Service]\n{}", proxy_environment(&env.proxy));
        archive.file("/etc/systemd/system/coreos-livepxe-rootfs.service.d/10-proxy.conf", 0o644, drop_in);
    }
    Ok(if archive.is_empty() { Vec::new() } else { archive.pack() })
}

fn agent_unit(env: &InfraEnv, site: &Site, token: Option<&str>) -> String {
    let id = env.id.to_string();
    let insecure = format!("--insecure={}", site.skip_certificate_check);
    let mut agent = vec![
        "/usr/local/bin/agent",
        "--url",
        &site.url,
        "--infra-env-id",
        &id,
        "--agent-version",
        &site.agent_image,
        &insecure,
    ];
    if site.ca.is_some() {
        agent.extend(["--cacert", CA_PATH]);
    }
    format!(
        "[Unit]\nDescription=Discovery agent\n{ONLINE}StartLimitIntervalSec=0\n\n\
         [Service]\nRestart=always\nRestartSec=3\nTimeoutStartSec={}\n{}{}ExecStartPre={}\nExecStart={}\n\n\
         [Install]\nWantedBy=multi-user.target\n",
        site.agent_start_seconds,
        proxy_environment(&env.proxy),
        token.map(|token| quote::environment("PULL_SECRET_TOKEN", token)).unwrap_or_default(),
        quote::command(&["/usr/local/bin/formwork-fetch-agent", &site.agent_image]),
        quote::command(&agent),
    )
}

/// Programs disagree on the letter case, so each is set in both.
fn proxy_variables(proxy: &Proxy) -> Vec<(String, String)> {
    let no_proxy = (proxy.is_set() && !proxy.no_proxy.is_empty()).then(|| proxy.no_proxy.join(","));
    [("HTTP_PROXY", proxy.http.clone()), ("HTTPS_PROXY", proxy.https.clone()), ("NO_PROXY", no_proxy)]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value?)))
        .flat_map(|(name, value)| [(name.into(), value.clone()), (name.to_lowercase(), value)])
        .collect()
}

fn proxy_environment(proxy: &Proxy) -> String {
    proxy_variables(proxy).iter().map(|(name, value)| quote::environment(name, value)).collect()
}

fn add_proxy(config: &mut Ignition, proxy: &Proxy) {
    if proxy.is_set() {
        config.add(&json!({"ignition": {"proxy": {}}}));
        let settings = json!({"httpProxy": proxy.http, "httpsProxy": proxy.https, "noProxy": proxy.no_proxy});
        config.add(&json!({"ignition": {"proxy": settings}}));
        let export = |(name, value): (String, String)| format!("export {name}={}\n", quote::shell(&value));
        config.set_file(
            "/etc/profile.d/proxy.sh",
            0o644,
            proxy_variables(proxy).into_iter().map(export).collect::<String>(),
        );
    }
}

/// A machine that was never set up may be far off, so its clock is stepped whenever it is needed.
fn add_time_sources(config: &mut Ignition, sources: &TimeSources) {
    const PATH: &str = "/etc/chrony.conf";
    const STEP: &str = "makestep 1.0 -1\n";
    if !sources.exclusive.is_empty() {
        config.set_file(PATH, 0o644, chrony_conf(&sources.exclusive) + STEP);
    } else if !sources.additional.is_empty() {
        let servers: String = sources.additional.iter().map(|source| format!("server {source} iburst\n")).collect();
        let appended = json!({"source": super::ignition::data_url(format!("\n{servers}{STEP}"))});
        config.add(&json!({"storage": {"files": [{"path": PATH, "append": [appended]}]}}));
    }
}

fn add_trust(config: &mut Ignition, env: &InfraEnv, site: &Site) {
    if let Some(ca) = &site.ca {
        config.set_file(CA_PATH, 0o644, ca);
    }
    if !env.trust_bundle.is_empty() {
        let path = format!("{ANCHORS}/assisted-infraenv-additional-trust-bundle.pem");
        config.set_file(&path, 0o644, format!("{}\n", env.trust_bundle.trim_end()));
    }
    let Some(mirrors) = &site.mirrors else { return };
    config.set_file("/etc/containers/registries.conf", 0o644, &mirrors.registries_conf);
    if !mirrors.certificates.is_empty() {
        config.set_file(&format!("{ANCHORS}/domain.crt"), 0o644, &mirrors.certificates);
    }
    if mirrors.accept_unsigned {
        let policy = json!({"default": [{"type": "insecureAcceptAnything"}]});
        config.set_file("/etc/containers/policy.json", 0o644, policy.to_string());
    }
}

fn add_storage_and_cloud(config: &mut Ignition) {
    config.set_file("/etc/multipath.conf", 0o644, MULTIPATH_CONF);
    config.enable_unit("multipathd.service", None);
    // A leading dash: most machines have no iSCSI firmware, and that is no failure.
    let prepare = "ExecStartPre=-/usr/sbin/modprobe iscsi_ibft\nExecStartPre=-/usr/sbin/iscsistart --fwparam_print\n";
    let log_in =
        unit::oneshot("Attach the iSCSI disks that the firmware names", "", prepare, &["-/usr/sbin/iscsistart", "-b"]);
    config.enable_unit("iscsistart.service", Some(&log_in));

    let script = "/usr/local/bin/formwork-oci-user-data";
    config.set_file(script, 0o755, include_str!("files/formwork-oci-user-data.sh"));
    let retry = "Restart=on-failure\nRestartSec=30\n";
    let run = unit::oneshot("Run Oracle Cloud user data", "After=NetworkManager.service\n", retry, &[script]);
    config.enable_unit("oci-eval-user-data.service", Some(&run));
}

fn add_okd_packages(config: &mut Ignition, proxy: &Proxy, image: &str) {
    let script = "/usr/local/bin/formwork-okd-packages";
    config.set_file(script, 0o755, include_str!("files/formwork-okd-packages.sh"));
    let ordering = format!("{ONLINE}Before=agent.service\n");
    let install =
        unit::oneshot("Add OKD's packages to the live system", &ordering, &proxy_environment(proxy), &[script, image]);
    config.enable_unit("okd-overlay.service", Some(&install));
    // The bootstrap would otherwise rebase the live system to get those packages, and reboot it.
    let skip = "[Unit]\nConditionPathExists=!/run/okd-usr\n";
    config.set_file("/etc/systemd/system/release-image-pivot.service.d/okd-overlay.conf", 0o644, skip);
    // The bootstrap enables this socket, and Fedora CoreOS does not ship it.
    let socket = "[Socket]\nListenStream=19531\nAccept=yes\n\n[Install]\nWantedBy=sockets.target\n";
    config.enable_unit("systemd-journal-gatewayd.socket", Some(socket));
}

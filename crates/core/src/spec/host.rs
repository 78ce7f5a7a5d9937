//! The user's changes to a host.

use std::collections::BTreeMap;

use formwork_api::{
    installer::host::{CertificateVerification, DiskRole, FencingCredentials, HostUpdate, Pair},
    vocabulary::{HostStatus, Role, Severity},
};

use crate::{
    Context, Problems, Refusal,
    model::{Cluster, ClusterState, Fencing, Host, HostEntry, HostKey, InfraEnvState},
    value::{Secret, dns_name, host_name, pasted, quoted},
};

/// The flags of coreos-installer that the stock agent lets through.
const INSTALLER_FLAGS: &[&str] = &[
    "--append-karg",
    "--delete-karg",
    "-n",
    "--copy-network",
    "--network-dir",
    "--save-partlabel",
    "--save-partindex",
    "--image-url",
    "--image-file",
];

/// What both distributions' hosts have, and the machine config pool. Text is as the user typed it.
#[derive(Default, PartialEq)]
pub(super) struct HostChange {
    pub role: Option<Role>,
    pub name: Option<String>,
    pub labels: Option<Vec<(String, String)>>,
    pub pool: Option<String>,
}

impl ClusterState {
    pub fn update_host(
        &mut self,
        key: HostKey,
        request: &HostUpdate,
        problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let before = self.hosts.get(key)?.clone();
        if !self.is_running_member(&before.host) {
            before.require_editable()?;
        }
        let mut entry = before.clone();
        entry.update(request, Some(self.cluster()), problems, context)?;
        self.admit_host_change(&before, &entry, context)?;
        self.hosts.put(entry);
        self.specs_may_differ = true;
        // An entry that has only a name may fit the host now.
        if request.host_name.is_some() {
            self.recognise(key, context)?;
        }
        self.impose_role(key, context)
    }

    fn is_running_member(&self, host: &Host) -> bool {
        self.cluster().is_managed() && host.is_admitted() && host.seat().is_some()
    }

    /// Refuses a change that has been made to a host, if it is too late for it.
    pub(super) fn admit_host_change(
        &self,
        before: &HostEntry,
        after: &HostEntry,
        context: &Context<'_>,
    ) -> Result<(), Refusal> {
        if !self.is_running_member(&before.host) {
            return before.require_editable();
        }
        self.require_up_to_date(context.now)?;
        let mut problems = Problems::default();
        self.refuse_change_to_member(&before.host, after, &mut problems, context);
        problems.into_result()
    }
}

impl InfraEnvState {
    pub fn update_host(
        &mut self,
        key: HostKey,
        request: &HostUpdate,
        problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let entry = self.hosts.get_mut(key)?;
        entry.require_editable()?;
        entry.update(request, None, problems, context)
    }
}

impl HostEntry {
    pub fn require_editable(&self) -> Result<(), Refusal> {
        let host = &self.host;
        if host.is_joiner() && host.seat().is_some() {
            return Err(Refusal::Conflict(format!("host {} is approved, so it cannot be changed", host.name())));
        }
        if host.is_before_install() || host.is_in_pool() || host.status == HostStatus::Binding {
            return Ok(());
        }
        Err(Refusal::Conflict(format!("host {} is {}, so it cannot be changed", host.name(), host.status)))
    }

    pub(super) fn change(
        &mut self,
        change: &HostChange,
        cluster: Option<&Cluster>,
        problems: &mut Problems,
        context: &mut Context<'_>,
    ) {
        let host = self.edit(context.now);
        if let Some(role) = change.role {
            let allowed = cluster.map_or(Ok(()), |cluster| cluster.allows_role(role, host.day2, context.config));
            if problems.check("host_role", allowed).is_some() {
                if role != host.role {
                    context.host_event(host, "host_role_updated", Severity::Info, format!("its role is now {role}."));
                }
                host.role = role;
                host.bootstrap &= role == Role::Master;
            }
        }
        problems.set(&mut host.settings.name, "host_name", &change.name, |name| host_name(name).map(Some));
        if let Some(labels) = &change.labels {
            host.settings.labels = pairs("node_labels", labels, label, problems);
            if let Some(cluster) = cluster {
                cluster.refuse_nodes_own_labels(&host.settings.labels, problems);
            }
        }
        problems
            .set(&mut host.settings.pool, "machine_config_pool_name", &change.pool, |name| dns_name(name).map(Some));
    }

    fn update(
        &mut self,
        request: &HostUpdate,
        cluster: Option<&Cluster>,
        mut problems: Problems,
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let change = HostChange {
            role: request.host_role,
            name: request.host_name.clone(),
            labels: request.node_labels.as_deref().map(texts),
            pool: request.machine_config_pool_name.clone(),
        };
        self.change(&change, cluster, &mut problems, context);
        let host = self.edit(context.now);
        if cluster.is_some_and(|cluster| !cluster.traits().writes_system()) {
            refuse_openshift_fields(request, &mut problems);
        } else {
            host.update_disks(request, &mut problems);
            host.update_ignition_source(request, &mut problems);
            if let Some(credentials) = &request.fencing_credentials {
                let allowed = cluster.map_or(Ok(()), |cluster| cluster.allows_fencing(context.config));
                host.settings.fencing =
                    problems.check("fencing_credentials", allowed.and_then(|()| fencing(credentials)));
            }
        }
        problems.into_result()
    }

    pub fn set_installer_args(&mut self, arguments: &[String], context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_editable()?;
        self.store_installer_args(arguments, context)
    }

    pub(super) fn store_installer_args(
        &mut self,
        arguments: &[String],
        context: &mut Context<'_>,
    ) -> Result<(), Refusal> {
        let mut problems = Problems::default();
        if self.host.runs_own_agent() && !arguments.is_empty() {
            problems.invalid("args", "Formwork's agent writes no disk, so it takes no installer arguments");
        }
        let arguments: Vec<String> = arguments.iter().map(|argument| pasted(argument).to_owned()).collect();
        for (index, argument) in arguments.iter().enumerate() {
            let is_plain = |c: char| c.is_ascii_alphanumeric() || "@!#$%*()_+-=/.,\";':{}[]".contains(c);
            let fault = match argument.as_str() {
                flag if flag.starts_with('-') && !INSTALLER_FLAGS.contains(&flag) => {
                    format!("{} is not one of {}", quoted(flag), INSTALLER_FLAGS.join(", "))
                }
                value if value.is_empty() || !value.chars().all(is_plain) => {
                    format!(
                        "{} is empty, or has a space or another character that the installer refuses",
                        quoted(value)
                    )
                }
                _ => continue,
            };
            problems.invalid(&format!("args[{index}]"), fault);
        }
        problems.into_result()?;
        let host = self.edit(context.now);
        host.settings.installer_args = arguments;
        context.host_event(host, "host_installer_args_applied", Severity::Info, "its installer arguments were set.");
        Ok(())
    }

    /// Replaces the host's Ignition override with a config that has been checked, or with nothing.
    pub fn override_ignition(&mut self, config: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        self.require_editable()?;
        self.store_ignition_override(config, context)
    }

    pub(super) fn store_ignition_override(&mut self, config: &str, context: &mut Context<'_>) -> Result<(), Refusal> {
        if self.host.runs_own_agent() && !config.is_empty() {
            return Err(Refusal::invalid("config", "is only for OpenShift: a Kubernetes node keeps its own system"));
        }
        let host = self.edit(context.now);
        host.settings.ignition_override = config.into();
        context.host_event(host, "host_ignition_config_applied", Severity::Info, "its Ignition override was set.");
        Ok(())
    }
}

fn refuse_openshift_fields(request: &HostUpdate, problems: &mut Problems) {
    let text = |field: &Option<String>| field.as_deref().is_some_and(|text| !pasted(text).is_empty());
    let fields = [
        ("disks_selected_config", request.disks_selected_config.as_ref().is_some_and(|it| !it.is_empty())),
        ("disks_skip_formatting", request.disks_skip_formatting.as_ref().is_some_and(|it| !it.is_empty())),
        ("machine_config_pool_name", text(&request.machine_config_pool_name)),
        ("ignition_endpoint_token", text(&request.ignition_endpoint_token)),
        (
            "ignition_endpoint_http_headers",
            request.ignition_endpoint_http_headers.as_ref().is_some_and(|it| !it.is_empty()),
        ),
        ("fencing_credentials", request.fencing_credentials.is_some()),
    ];
    for (field, _) in fields.into_iter().filter(|(_, set)| *set) {
        problems.invalid(field, "is only for OpenShift: a Kubernetes node keeps its own system and disks");
    }
}

impl Host {
    fn update_disks(&mut self, request: &HostUpdate, problems: &mut Problems) {
        let hardware = self.hardware.clone();
        let find = |id: &str| {
            let found = hardware.as_ref().and_then(|hardware| hardware.disk(pasted(id)));
            found.ok_or_else(|| format!("the host's inventory has no disk {}", quoted(id)))
        };
        let choices = request.disks_selected_config.iter().flatten().enumerate();
        for (count, (index, choice)) in choices.filter(|(_, choice)| choice.role == Some(DiskRole::Install)).enumerate()
        {
            let chosen =
                find(&choice.id).and_then(|disk| match disk.installation_eligibility.not_eligible_reasons.as_slice() {
                    _ if count > 0 => Err("only one disk can have the role install".into()),
                    [] => Ok(disk.id.clone()),
                    reasons => Err(reasons.join("; ")),
                });
            self.settings.disk = problems.check(&format!("disks_selected_config[{index}].id"), chosen);
            self.settings.disk_hints = None;
        }
        for (index, choice) in request.disks_skip_formatting.iter().flatten().enumerate() {
            match (find(&choice.disk_id), choice.skip_formatting) {
                (Ok(disk), true) => self.settings.skip_formatting.extend([disk.id.clone()]),
                (Err(fault), true) => problems.invalid(&format!("disks_skip_formatting[{index}].disk_id"), fault),
                // A disk that has gone can still be taken off the list.
                (found, false) => {
                    self.settings.skip_formatting.remove(found.map_or(pasted(&choice.disk_id), |disk| &disk.id));
                }
            }
        }
    }

    fn update_ignition_source(&mut self, request: &HostUpdate, problems: &mut Problems) {
        let settings = &mut self.settings;
        problems.set(
            &mut settings.ignition_token,
            "ignition_endpoint_token",
            &request.ignition_endpoint_token,
            |token| header("Authorization", pasted(token)).map(|()| Some(Secret::new(pasted(token)))),
        );
        if let Some(headers) = &request.ignition_endpoint_http_headers {
            let headers = pairs("ignition_endpoint_http_headers", &texts(headers), header, problems);
            settings.ignition_headers = headers.into_iter().map(|(name, value)| (name, Secret::new(value))).collect();
        }
    }
}

fn texts(pairs: &[Pair]) -> Vec<(String, String)> {
    pairs.iter().map(|pair| (pair.key.clone(), pair.value.clone())).collect()
}

fn pairs(
    field: &str,
    pairs: &[(String, String)],
    check: fn(&str, &str) -> Result<(), String>,
    problems: &mut Problems,
) -> BTreeMap<String, String> {
    let read = |(index, (key, value)): (usize, &(String, String))| {
        let key = pasted(key);
        let value = pasted(value);
        problems.check(&format!("{field}[{index}]"), check(key, value)).map(|()| (key.to_owned(), value.to_owned()))
    };
    pairs.iter().enumerate().filter_map(read).collect()
}

fn header(name: &str, value: &str) -> Result<(), String> {
    if name.is_empty() || !name.chars().all(|c| c.is_ascii_alphanumeric() || "!#$%&'*+-.^_`|~".contains(c)) {
        return Err(format!("{} is not the name of an HTTP header", quoted(name)));
    }
    if value.contains(char::is_control) { Err("the value must be one line of text".into()) } else { Ok(()) }
}

/// Kubernetes' rules for labels.
fn label(key: &str, value: &str) -> Result<(), String> {
    const RULE: &str = "up to 63 letters, digits, and inner dots, hyphens and underscores";
    let is_name = |name: &str| {
        let edge = |c: char| c.is_ascii_alphanumeric();
        name.len() <= 63
            && name.starts_with(edge)
            && name.ends_with(edge)
            && name.chars().all(|c| edge(c) || "-_.".contains(c))
    };
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    if !is_name(name) || prefix.is_some_and(|prefix| dns_name(prefix).as_deref() != Ok(prefix)) {
        Err(format!("{} is not a label's key: {RULE}, perhaps after a domain and a slash", quoted(key)))
    } else if !value.is_empty() && !is_name(value) {
        Err(format!("{} is not a label's value: {RULE}", quoted(value)))
    } else {
        Ok(())
    }
}

fn fencing(request: &FencingCredentials) -> Result<Fencing, String> {
    let read = Fencing::parse(&request.address, &request.username, &request.password, request.mac_address.as_deref())?;
    Ok(Fencing {
        verify_certificate: request.certificate_verification != Some(CertificateVerification::Disabled),
        ..read
    })
}

impl Fencing {
    /// Credentials for a BMC whose certificate is verified.
    pub(crate) fn parse(address: &str, username: &str, password: &str, mac: Option<&str>) -> Result<Self, String> {
        let address = pasted(address);
        let username = pasted(username);
        if !url::Url::parse(address).is_ok_and(|url| url.has_host()) {
            return Err("address must be the BMC's URL, such as redfish+https://HOST/redfish/v1/Systems/1".into());
        }
        if username.is_empty() || password.is_empty() {
            return Err("username and password must not be empty".into());
        }
        Ok(Self {
            address: address.into(),
            username: username.into(),
            password: Secret::new(password),
            verify_certificate: true,
            mac: mac.map(pasted).filter(|mac| !mac.is_empty()).map(str::parse).transpose()?,
        })
    }
}

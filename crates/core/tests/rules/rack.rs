//! A cluster with machines that answer its steps from a description of themselves.

use std::collections::BTreeMap;

use formwork_api::{
    ClusterId, HostId, InfraEnvId,
    agent::{Step, StepReply, StepType},
    vocabulary::{CheckStatus, ClusterStatus, HostStage, HostStatus},
};
use formwork_core::{
    Config, Context, Event, Problems, Refusal,
    catalog::{Catalog, ReleaseImage},
    install::{
        Arrival, Prepared, SentReply,
        steps::{self, Situation},
    },
    model::{AgentKey, ClusterState, Finding, Host, HostKey, InfraEnvState},
    spec::Origin,
    value::Secret,
};
use jiff::{SignedDuration, Timestamp};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use uuid::Uuid;

pub const PULL_SECRET: &str = r#"{"auths":{"quay.io":{"auth":"c29tZW9uZTpodW50ZXIy"}}}"#;
pub const GIB: u64 = 1 << 30;

pub fn typed<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

pub fn over(mut base: Value, fields: Value) -> Value {
    json_patch::merge(&mut base, &fields);
    base
}

/// Three control-plane nodes in 192.0.2.0/24, with these further fields.
pub fn with_vips(fields: Value) -> Value {
    over(json!({"api_vips": [{"ip": "192.0.2.100"}], "ingress_vips": [{"ip": "192.0.2.101"}]}), fields)
}

pub fn disk(name: &str, gb: u64, fields: Value) -> Value {
    over(
        json!({"id": format!("/dev/disk/by-id/{name}"), "name": name, "drive_type": "SSD", "size_bytes": gb * 1_000_000_000}),
        fields,
    )
}

pub fn nic(name: &str, addresses: &[&str]) -> Value {
    let (v6, v4): (Vec<&str>, Vec<&str>) = addresses.iter().partition(|address| address.contains(':'));
    json!({"name": name, "type": "physical", "mtu": 1500, "has_carrier": true, "ipv4_addresses": v4, "ipv6_addresses": v6})
}

/// Changes what a machine answers to a step.
pub type Twist = Box<dyn Fn(StepType, &mut Value)>;

pub struct Machine {
    pub key: HostKey,
    pub inventory: Value,
    pub twist: Twist,
    pub clock_offset: i64,
    pub powered: bool,
}

impl Machine {
    fn output(&self, step: &Step) -> Option<String> {
        let request = step.args.first().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let mut output = answer(self, step.step_type, &request)?;
        (self.twist)(step.step_type, &mut output);
        Some(output.to_string())
    }
}

/// A reply, and its JSON.
fn sent(step: StepType, exit_code: i64, output: &str) -> (SentReply, String) {
    let error = if exit_code == 0 { String::new() } else { output.into() };
    let fields = StepReply { step_type: Some(step), step_id: String::new(), exit_code, output: output.into(), error };
    let json = formwork_core::json_text(&fields);
    (SentReply::new(fields, &json), json)
}

pub struct Rack {
    pub state: ClusterState,
    pub infra_env: InfraEnvState,
    pub machines: Vec<Machine>,
    pub config: Config,
    pub catalog: Catalog,
    pub now: Timestamp,
    pub up_since: Timestamp,
    pub events: Vec<Event>,
    /// What the store would hold.
    pub records: BTreeMap<String, Vec<u8>>,
}

fn catalog() -> Catalog {
    let mut catalog = Catalog::built_in();
    let release = |version: &str, url: &str| typed::<ReleaseImage>(json!({"version": version, "url": url}));
    catalog.releases.extend([release("1.34.3", ""), release("4.14.1", "quay.io/example/release:4.14.1")]);
    catalog
}

impl Rack {
    pub fn try_new(config: Config, fields: Value) -> Result<Self, Refusal> {
        let (catalog, now): (_, Timestamp) = (catalog(), "2026-01-01T00:00:00Z".parse().unwrap());
        let up_since = now - SignedDuration::from_hours(1);
        let mut context = Context::new(now, up_since, &config, &catalog);
        let base = json!({"name": "demo", "openshift_version": "4.20", "base_dns_domain": "example.com", "pull_secret": PULL_SECRET});
        let id = ClusterId(Uuid::from_u128(0xc1));
        let mut state =
            ClusterState::create(id, "admin", typed(over(base, fields)), Problems::default(), &mut context)?;
        state.settle(&mut context);
        let infra_env = new_infra_env(Some(&state), json!({}), &mut context).unwrap();
        let (events, records) = (context.events, BTreeMap::new());
        let mut rack = Self { state, infra_env, machines: Vec::new(), config, catalog, now, up_since, events, records };
        rack.store(None);
        Ok(rack)
    }

    #[track_caller]
    pub fn new(fields: Value) -> Self {
        Self::try_new(Config::default(), fields).unwrap()
    }

    /// A cluster whose `count` healthy machines have been discovered.
    #[track_caller]
    pub fn of(count: u8, fields: Value) -> Self {
        Self::new(fields).filled(count)
    }

    pub fn filled(mut self, count: u8) -> Self {
        for _ in 0..count {
            self.add(json!({}));
        }
        self.rounds();
        self
    }

    fn store(&mut self, before: Option<&ClusterState>) {
        let changes = self.state.changes_since(before);
        for (key, body) in changes.heartbeats.into_iter().chain(changes.records) {
            match body {
                Some(body) => self.records.insert(key, body),
                None => self.records.remove(&key),
            };
        }
    }

    /// Runs a command as the engine does: on a copy, which is settled and kept only if the command succeeds.
    pub fn run<T>(
        &mut self,
        command: impl FnOnce(&mut ClusterState, &mut Context<'_>) -> Result<T, Refusal>,
    ) -> Result<T, Refusal> {
        let mut context = Context::new(self.now, self.up_since, &self.config, &self.catalog);
        let mut state = self.state.clone();
        let value = command(&mut state, &mut context)?;
        state.settle(&mut context);
        self.events.extend(context.events);
        let before = std::mem::replace(&mut self.state, state);
        self.store(Some(&before));
        Ok(value)
    }

    pub fn update(&mut self, fields: Value) -> Result<(), Refusal> {
        self.run(|state, context| state.update(&typed(fields), Problems::default(), context))
    }

    pub fn update_host(&mut self, index: usize, fields: Value) -> Result<(), Refusal> {
        let key = self.machines[index].key;
        self.run(|state, context| state.update_host(key, &typed(fields), Problems::default(), context))
    }

    /// As a restart of the server after this long away.
    pub fn restart_after(&mut self, minutes: i64) {
        self.now += SignedDuration::from_mins(minutes);
        self.up_since = self.now;
        self.state = ClusterState::restore(self.records.clone(), None).unwrap();
        self.run(|_, _| Ok(())).unwrap();
    }

    /// Lets time pass. The state is settled only at its own deadlines; machines that are on poll every 30 seconds.
    pub fn wait(&mut self, minutes: i64) {
        for _ in 0..minutes * 2 {
            let until = self.now + SignedDuration::from_secs(30);
            while let Some(deadline) = self.state.deadline().filter(|deadline| *deadline <= until) {
                self.now = self.now.max(deadline);
                self.run(|_, _| Ok(())).unwrap();
                assert!(self.state.deadline().is_none_or(|next| next > self.now), "a deadline did not pass");
            }
            self.now = until;
            (0..self.machines.len()).for_each(|index| drop(self.poll(index)));
        }
    }

    /// Registers `node-N` at 192.0.2.(10 + N), with these fields of its inventory replaced.
    pub fn add(&mut self, fields: Value) -> &mut Machine {
        let index = self.plug_in(fields);
        self.register(index).unwrap();
        &mut self.machines[index]
    }

    /// The same, but the machine has not called yet. Gives its index.
    pub fn plug_in(&mut self, fields: Value) -> usize {
        let number = self.machines.len() + 1;
        let mut inventory = over(
            json!({
                "hostname": format!("node-{number}"),
                "cpu": {"count": 16, "architecture": "x86_64", "flags": ["vmx"]},
                "memory": {"physical_bytes": 64 * GIB, "usable_bytes": 64 * GIB},
                "system_vendor": {"manufacturer": "Example"},
                "disks": [disk("sda", 500, json!({}))],
                "interfaces": [nic("eth0", &[&format!("192.0.2.{}/24", 10 + number)])],
                "routes": [{"interface": "eth0", "family": 2, "destination": "0.0.0.0", "gateway": "192.0.2.1"}],
            }),
            fields,
        );
        for (index, nic) in inventory["interfaces"].as_array_mut().unwrap().iter_mut().enumerate() {
            nic["mac_address"] = json!(format!("02:00:00:00:{number:02x}:{index:02x}"));
        }
        let key = HostKey { id: HostId(Uuid::from_u128(number as u128)), infra_env: self.infra_env.id() };
        self.machines.push(Machine { key, inventory, twist: Box::new(|_, _| {}), clock_offset: 0, powered: true });
        number - 1
    }

    pub fn arrival(&self, index: usize) -> Arrival {
        let agent_key = self.state.cluster().is_kubernetes().then_some(AgentKey([index as u8; 32]));
        Arrival { key: self.machines[index].key, agent_version: self.config.agent_image.clone(), agent_key }
    }

    pub fn register(&mut self, index: usize) -> Result<(), Refusal> {
        let arrival = self.arrival(index);
        self.run(|state, context| state.register(&arrival, context))
    }

    /// Nothing, for a machine that is off or unknown.
    pub fn poll(&mut self, index: usize) -> Vec<Step> {
        let Machine { key, clock_offset, powered, .. } = self.machines[index];
        let clock = Some(self.now.as_second() + clock_offset);
        if !powered
            || self.run(|state, context| state.hosts.get_mut(key).map(|it| it.check_in(clock, None, context))).is_err()
        {
            return Vec::new();
        }
        self.steps(index).instructions
    }

    pub fn steps(&self, index: usize) -> formwork_api::agent::Steps {
        let member = self.state.hosts.get(self.machines[index].key).unwrap();
        steps::steps(Situation {
            member,
            infra_env: self.infra_env.infra_env(),
            state: Some(&self.state),
            config: &self.config,
            now: self.now,
        })
    }

    /// The argument of one of the steps that a machine is being given.
    pub fn argument(&self, index: usize, step: StepType) -> Option<Value> {
        let found = self.steps(index).instructions.into_iter().find(|it| it.step_type == step)?;
        Some(found.args.first().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
    }

    pub fn reply(&mut self, index: usize, step: StepType, exit_code: i64, output: &str) -> Result<(), Refusal> {
        let key = self.machines[index].key;
        let (reply, json) = sent(step, exit_code, output);
        let before = self.state.clone();
        self.run(|state, context| {
            state.take_reply(key, &reply, context)?;
            // The server does not take such a reply at all.
            if before.hosts.get(key)?.is_repeated_by(json.as_bytes()) {
                assert!(state.changes_since(Some(&before)).records.is_empty() && context.events.is_empty(), "{json}");
            }
            Ok(())
        })
    }

    pub fn round(&mut self, index: usize) {
        for step in self.poll(index) {
            if let Some(output) = self.machines[index].output(&step) {
                self.reply(index, step.step_type, 0, &output).unwrap();
            }
        }
    }

    /// A round in which the machines keep step, and each wave of their calls is settled once, as the engine does it.
    /// One of them may fail every step.
    pub fn round_together(&mut self, failing: Option<usize>) {
        let is_on = |machine: &Machine| machine.powered && self.state.hosts.find(machine.key).is_some();
        let on: Vec<usize> = (0..self.machines.len()).filter(|&index| is_on(&self.machines[index])).collect();
        let keys: Vec<HostKey> = on.iter().map(|&index| self.machines[index].key).collect();
        let clock = Some(self.now.as_second());
        self.run(|state, context| {
            keys.iter().try_for_each(|&key| state.hosts.get_mut(key).map(|it| it.check_in(clock, None, context)))
        })
        .unwrap();
        let mut waves: Vec<Vec<(HostKey, SentReply)>> = Vec::new();
        for index in on {
            let machine = &self.machines[index];
            let steps = self.steps(index).instructions;
            waves.resize_with(waves.len().max(steps.len()), Vec::new);
            for (wave, step) in waves.iter_mut().zip(steps) {
                let outcome = if failing == Some(index) {
                    Some((1, "it broke".into()))
                } else {
                    machine.output(&step).map(|it| (0, it))
                };
                wave.extend(outcome.map(|(code, output)| (machine.key, sent(step.step_type, code, &output).0)));
            }
        }
        for wave in waves {
            self.run(|state, context| wave.iter().try_for_each(|(key, reply)| state.take_reply(*key, reply, context)))
                .unwrap();
        }
    }

    /// Enough rounds for every machine to have told all that it can.
    pub fn rounds(&mut self) {
        (0..3).flat_map(|_| 0..self.machines.len()).collect::<Vec<_>>().into_iter().for_each(|index| self.round(index));
    }

    /// Ends the preparation job, as the server's would.
    pub fn prepare(&mut self, result: Result<(), &str>) {
        let issues_kubeconfigs = self.state.cluster().is_kubernetes();
        let result = result.map(|()| Prepared { issues_kubeconfigs, ..Prepared::default() }).map_err(String::from);
        let attempt = self.state.cluster().install.attempt;
        self.run(|state, context| {
            state.finish_preparation(attempt, result, context);
            Ok(())
        })
        .unwrap();
    }

    #[track_caller]
    pub fn installing(mut self) -> Self {
        self.run(ClusterState::install).unwrap();
        self.prepare(Ok(()));
        self.rounds();
        assert_eq!(self.status(), ClusterStatus::Installing, "{}", self.info());
        self
    }

    pub fn report(&mut self, index: usize, stage: HostStage) -> Result<(), Refusal> {
        let key = self.machines[index].key;
        self.run(|state, context| state.take_progress(key, stage, "", context))
    }

    #[track_caller]
    pub fn finalizing(self) -> Self {
        let mut rack = self.installing();
        (0..rack.machines.len()).for_each(|index| rack.report(index, HostStage::Done).unwrap());
        assert_eq!(rack.status(), ClusterStatus::Finalizing);
        rack
    }

    pub fn report_operator(&mut self, name: &str, status: &str) {
        self.run(|state, context| state.report_operator(&typed(json!({"name": name, "status": status})), context))
            .unwrap();
    }

    pub fn upload_ingress_certificate(&mut self) {
        self.run(|state, context| {
            state.store_kubeconfig(Vec::new(), context);
            Ok(())
        })
        .unwrap();
    }

    pub fn status(&self) -> ClusterStatus {
        self.state.cluster().status
    }

    pub fn info(&self) -> &str {
        &self.state.cluster().status_info
    }

    pub fn host(&self, index: usize) -> &Host {
        &self.state.hosts.get(self.machines[index].key).unwrap().host
    }

    pub fn statuses(&self) -> Vec<HostStatus> {
        self.state.hosts.hosts().map(|host| host.status).collect()
    }

    pub fn has_event(&self, name: &str) -> bool {
        self.events.iter().any(|event| event.name == name)
    }

    /// Every failed check, one to a line, but for the one that only repeats that some host has failed.
    pub fn failures(&self) -> String {
        let lines = |owner: String, findings: &[Finding]| -> Vec<String> {
            let failed = findings
                .iter()
                .filter(|it| it.status == CheckStatus::Failure && it.check.id != "all-hosts-are-ready-to-install");
            failed.map(|it| format!("{owner} {}: {}", it.check.id, it.message())).collect()
        };
        let of_hosts = self.state.hosts.iter().flat_map(|member| lines(member.host.name().into(), &member.findings));
        lines("cluster".into(), self.state.findings()).into_iter().chain(of_hosts).collect::<Vec<_>>().join("\n")
    }
}

pub fn new_infra_env(
    cluster: Option<&ClusterState>,
    fields: Value,
    context: &mut Context<'_>,
) -> Result<InfraEnvState, Refusal> {
    let id = InfraEnvId(Uuid::from_u128(0x1e0 + u128::from(cluster.is_some())));
    let origin =
        Origin { id, owner: "admin", signing_key: Secret::new("key"), cluster: cluster.map(ClusterState::cluster) };
    let request = typed(over(json!({"name": "demo", "pull_secret": PULL_SECRET}), fields));
    InfraEnvState::create(origin, request, |_, _| {}, Problems::default(), context)
}

/// What a healthy machine answers.
fn answer(machine: &Machine, step: StepType, request: &Value) -> Option<Value> {
    let each =
        |list: &Value, answer: &dyn Fn(&Value) -> Value| list.as_array().unwrap().iter().map(answer).collect::<Value>();
    let reached = |peer: &Value| {
        let addresses = peer["nics"].as_array().unwrap().iter().flat_map(|nic| nic["ip_addresses"].as_array().unwrap());
        let result = |address| json!({"outgoing_nic": "eth0", "remote_ip_address": address, "successful": true, "mtu_successful": true});
        let results: Value = addresses.map(result).collect();
        json!({"host_id": peer["host_id"], "l2_connectivity": results, "l3_connectivity": results, "mtu_report": results})
    };
    let resolved = |domain: &Value| {
        let made_up = domain["domain_name"].as_str().unwrap().starts_with("validate");
        json!({"domain_name": domain["domain_name"], "ipv4_addresses": (!made_up).then_some(["192.0.2.200"])})
    };
    Some(match step {
        StepType::NodeTask => json!({"id": request["id"]}),
        StepType::Inventory => machine.inventory.clone(),
        StepType::Connectivity => json!({"remote_hosts": each(request, &reached)}),
        StepType::DomainResolution => json!({"resolutions": each(&request["domains"], &resolved)}),
        StepType::Ntp => json!({"ntp_sources": [{"source_name": "ntp.example.com", "source_state": "synced"}]}),
        StepType::VerifyVips => each(request, &|it| over(it.clone(), json!({"verification": "succeeded"}))),
        StepType::FreeAddresses => {
            each(request, &|it| json!({"network": it, "free_addresses": ["192.0.2.20", "192.0.2.101", "192.0.2.102"]}))
        }
        StepType::DiskSpeed => json!({"path": request["path"], "io_sync_duration": 2}),
        StepType::Images => json!({"images": each(&request["images"], &|it| json!({"name": it, "result": "success"}))}),
        StepType::TangConnectivity => json!({"is_success": true}),
        StepType::ApiConnectivity => json!({"is_success": true, "url": request["url"], "ignition": "{}"}),
        StepType::DhcpLease => json!({"api_vip_address": "192.0.2.150", "ingress_vip_address": "192.0.2.151"}),
        StepType::NodePreflight => {
            json!({"data_dir": "/var/lib/formwork", "data_free_bytes": 50 * GIB, "sync_micros": 900})
        }
        StepType::NodeReset | StepType::PortCheck => json!({}),
        StepType::LinkTrial => json!({"id": request["id"]}),
        _ => return None,
    })
}

/// A twist for one kind of step.
pub fn on(step: StepType, change: impl Fn(&mut Value) + 'static) -> Twist {
    Box::new(move |answered, output| {
        if answered == step {
            change(output);
        }
    })
}

/// Sets a field of the results of one `kind` that a machine reports about the peers whose address ends in `peer`.
pub fn on_path(kinds: &'static [&str], peer: &'static str, field: &'static str, value: Value) -> Twist {
    on(StepType::Connectivity, move |report| {
        for (remote, kind) in (0..report["remote_hosts"].as_array().unwrap().len())
            .flat_map(|it| kinds.iter().map(move |kind| (it, kind)))
        {
            let results = report["remote_hosts"][remote][kind].as_array_mut().unwrap().iter_mut();
            results
                .filter(|it| it["remote_ip_address"].as_str().unwrap().ends_with(peer))
                .for_each(|it| it[field] = value.clone());
        }
    })
}

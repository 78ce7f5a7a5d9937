//! States as records, and back.

mod hosts;
mod migration;
mod portable;

use std::{collections::BTreeMap, sync::Arc};

pub use portable::PortableCluster;

use crate::{
    Changes, DamagedRecord,
    install::check,
    model::{ClusterState, Hosts, InfraEnvState},
    operator::Operators,
    record::{decode, encode},
};

type Records = BTreeMap<String, Vec<u8>>;

const CLUSTER: &str = "cluster";
const PLANNED: &str = "planned";
const KUBECONFIGS: &str = "kubeconfigs";
const FINDINGS: &str = "findings";
const TIMES: &str = "times";
const OPERATORS: &str = "operators/";
const INFRA_ENV: &str = "infra-env";

impl ClusterState {
    /// What must be stored to turn `before` into this; with no `before`, everything.
    pub fn changes_since(&self, before: Option<&Self>) -> Changes {
        let mut changes = Changes::default();
        // A cluster's records change format in one commit, so the cluster's own record tells the format of them all.
        let is_rewritten = before.is_some_and(|old| old.is_migrated) && !self.is_migrated;
        if is_rewritten {
            self.hosts.changes_since(&Hosts::default(), &mut changes);
        }
        if is_rewritten || before.is_none_or(|old| !Arc::ptr_eq(&old.cluster, &self.cluster)) {
            changes.records.push((CLUSTER.into(), Some(encode(&self.cluster))));
        }
        let has_new_plan = match before {
            Some(old) if !is_rewritten => !Arc::ptr_eq(&old.planned, &self.planned),
            _ => *self.planned != Default::default(),
        };
        if has_new_plan {
            changes.records.push((PLANNED.into(), Some(encode(&self.planned))));
        }
        if before.map_or(!self.kubeconfigs.is_empty(), |old| !Arc::ptr_eq(&old.kubeconfigs, &self.kubeconfigs)) {
            changes.records.push((KUBECONFIGS.into(), Some(encode(&self.kubeconfigs))));
        }
        changes.findings = before.is_none_or(|old| !Arc::ptr_eq(&old.findings, &self.findings));
        if self.stores_findings() && (changes.findings || before.is_some_and(|old| !old.stores_findings())) {
            changes.records.push((FINDINGS.into(), Some(encode(&check::to_stored(&self.findings)))));
        }
        let times = |state: &Self| (state.changed_at, state.operators_heard_at);
        if before.is_some_and(|old| times(old) != times(self)) {
            changes.heartbeats.push((TIMES.into(), Some(encode(&times(self)))));
        }
        self.hosts.changes_since(before.map_or(&Hosts::default(), |old| &old.hosts), &mut changes);
        let operators = self.operators.changes_since(before.map_or(&Operators::default(), |old| &old.operators));
        changes.records.extend(operators.into_iter().map(|(key, body)| (format!("{OPERATORS}{key}"), body)));
        changes
    }

    /// Those of a cluster that waits for its first host follow from its own record, whenever that is read.
    fn stores_findings(&self) -> bool {
        !self.hosts.is_empty() || !self.cluster().is_before_install() || self.cluster().deleted_at.is_some()
    }

    /// The state that these records hold, in whichever format. Findings that are not stored come when it is settled.
    pub fn restore(mut records: Records, earlier: Option<&Self>) -> Result<Self, DamagedRecord> {
        let format = migration::migrate(&mut records)?;
        let cluster = records.remove(CLUSTER).ok_or_else(|| DamagedRecord::missing(CLUSTER))?;
        let mut state = Self::new(decode(CLUSTER, &cluster)?);
        state.is_migrated = format == migration::Format::Earlier;
        if let Some(body) = records.remove(PLANNED) {
            state.planned = decode(PLANNED, &body)?;
        }
        if let Some(body) = records.remove(KUBECONFIGS) {
            state.kubeconfigs = decode(KUBECONFIGS, &body)?;
        }
        state.hosts = Hosts::restore(&mut records, earlier.map(|it| &it.hosts))?;
        if let Some(body) = records.remove(FINDINGS).filter(|_| state.stores_findings()) {
            state.findings = check::cluster::from_stored(decode(FINDINGS, &body)?).into();
        }
        if let Some(body) = records.remove(TIMES) {
            (state.changed_at, state.operators_heard_at) = decode(TIMES, &body)?;
        }
        let operators = records.into_iter().filter_map(|(key, body)| Some((key.strip_prefix(OPERATORS)?.into(), body)));
        state.operators =
            Operators::restore(operators).map_err(|error| DamagedRecord::unreadable(OPERATORS, &error))?;
        Ok(state)
    }
}

impl InfraEnvState {
    /// What must be stored to turn `before` into this; with no `before`, everything.
    pub fn changes_since(&self, before: Option<&Self>) -> Changes {
        let mut changes = Changes::default();
        if before.is_none_or(|old| !Arc::ptr_eq(&old.infra_env, &self.infra_env)) {
            changes.records.push((INFRA_ENV.into(), Some(encode(&self.infra_env))));
        }
        self.hosts.changes_since(before.map_or(&Hosts::default(), |old| &old.hosts), &mut changes);
        changes
    }

    /// The state that these records hold. Its hosts have no findings until it is settled.
    pub fn restore(mut records: Records, earlier: Option<&Self>) -> Result<Self, DamagedRecord> {
        let body = records.remove(INFRA_ENV).ok_or_else(|| DamagedRecord::missing(INFRA_ENV))?;
        Ok(Self {
            infra_env: decode(INFRA_ENV, &body)?,
            hosts: Hosts::restore(&mut records, earlier.map(|it| &it.hosts))?,
        })
    }
}

//! What a formation may ask of an OpenShift host's links.

use formwork_api::{formation::Purpose, node::wiring::Attachment};

use crate::{
    Problems,
    formation::{links::Site, wiring},
    model::{Cluster, Seat},
};

impl Cluster {
    /// OpenShift's hosts get new profiles for their spare links, and keep those that they booted with.
    pub(crate) fn refuse_changes_to_configured_links(&self, site: Site<'_>, seat: &Seat, problems: &mut Problems) {
        const REMEDY: &str =
            "an OpenShift host keeps the links that it booted with; change its static network configuration";
        if self.is_kubernetes() {
            return;
        }
        let hardware = site.hardware;
        for Attachment { purpose, interface, bond, vlan, mtu, addresses, .. } in
            wiring(site.networks, site.provider, seat, 0)
        {
            let is_new = addresses.iter().any(|address| hardware.nic_with(address.addr()).is_none());
            let mut ports = bond.iter().flat_map(|bond| &bond.ports);
            let nic =
                hardware.nics.iter().find(|nic| nic.name == interface).filter(|_| hardware.is_configured(&interface));
            let is_vlan = hardware.inventory.interfaces.iter().any(|it| it.name == interface && it.kind == "vlan");
            let fault = match (nic, ports.find(|port| hardware.is_configured(port))) {
                _ if purpose == Purpose::Provider => continue,
                (_, Some(port)) => format!("{port} is in use, and cannot go into a bond"),
                _ if is_new && purpose == Purpose::Mgmt => "it lacks its mgmt address".into(),
                (Some(nic), _) if nic.mtu < mtu.into() => {
                    format!("{interface} has MTU {}, and {purpose} needs {mtu}", nic.mtu)
                }
                (Some(_), _) if is_new && (vlan == 0 || is_vlan) => {
                    format!("{interface} is in use, and lacks a {purpose} address")
                }
                (Some(_), _) if !is_new && vlan != 0 && !is_vlan => {
                    format!("its {purpose} address is not on VLAN {vlan}")
                }
                _ => continue,
            };
            problems.invalid("", format!("{fault}, and {REMEDY}"));
        }
    }
}

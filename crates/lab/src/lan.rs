//! The LAN: one bridge for each segment, in a namespace that is also the gateway, and a switch port for each NIC.
//!
//! The namespace has no link to this machine's network.

use std::{
    fs,
    io::Write,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, anyhow, ensure};
use formwork_bundle::packages::which;
use ipnet::IpNet;
use rustix::thread::{UnshareFlags, unshare_unsafe};

use crate::{
    Host, Lab, OUTSIDE,
    network::{Family, GATEWAY, LARGEST_MTU, LinkState, Port},
    on_own_thread,
    process::{self, Process},
};

impl Port {
    fn commands(self, name: &str) -> [String; 2] {
        let power = if self.state == LinkState::Cut { "down" } else { "up" };
        let isolated = if self.state == LinkState::Isolated { "on" } else { "off" };
        [
            format!("link set {name} type bridge_slave isolated {isolated}"),
            format!("link set {name} mtu {} {power}", self.mtu),
        ]
    }
}

fn port_name(host: &Host, nic: usize) -> String {
    format!("host{}-{nic}", host.number)
}

fn add_address(address: &IpNet, device: &str) -> String {
    format!("address add {address} dev {device} {}", if address.addr().is_ipv6() { "nodad" } else { "" })
}

/// The bridge's MTU is set apart from its making, which is what keeps it from following its smallest port.
fn add_bridge(segment: u8) -> [String; 2] {
    [
        format!("link add lan{segment} address 02:f0:00:00:00:{segment:02x} type bridge mcast_snooping 0"),
        format!("link set lan{segment} mtu {LARGEST_MTU} up"),
    ]
}

/// Runs `ip` commands in the network namespace of `place`.
fn ip(place: &Process, commands: &[String]) -> Result<()> {
    let program = which("ip").context("a lab needs the program `ip`: install iproute2")?;
    let mut batch = Command::new(program);
    batch.args(["-batch", "-"]).stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = place.on_network(|| Ok(batch.spawn()?))?;
    child.stdin.take().context("ip has no input")?.write_all((commands.join("\n") + "\n").as_bytes())?;
    let output = child.wait_with_output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(output.status.success(), "cannot set up the lab's network: {}\n{}", said.trim(), commands.join("\n"));
    Ok(())
}

fn has_link(place: &Process, name: &str) -> Result<bool> {
    let links = fs::read_to_string(format!("/proc/{}/net/dev", place.pid))?;
    Ok(links.lines().any(|line| line.split(':').next().is_some_and(|link| link.trim() == name)))
}

impl Lab {
    /// The process that holds the LAN, started if need be.
    pub(crate) fn start_lan(&self) -> Result<Process> {
        let home = self.dir.join(OUTSIDE);
        let _lock = process::lock(&home)?;
        if let Some(lan) = process::running(&home)? {
            return Ok(lan);
        }
        let lan = on_own_thread(|| {
            // SAFETY: a new network namespace does not touch the table of file descriptors.
            unsafe { unshare_unsafe(UnshareFlags::NEWNET) }.context("cannot make a network namespace")?;
            // A gateway that forwards says at once that the internet is unreachable.
            fs::write("/proc/sys/net/ipv4/ip_forward", "1")?;
            if self.family() != Family::Ipv4 {
                fs::write("/proc/sys/net/ipv6/conf/all/forwarding", "1").context("this kernel has no IPv6")?;
            }
            Ok(process::launch(self.init_command(OUTSIDE).stdin(Stdio::null()).stdout(Stdio::null()), &home)?.1)
        })?;
        let mut commands = vec!["link set lo up".to_owned()];
        commands.extend(add_bridge(0));
        commands.extend(self.family().addresses(GATEWAY).iter().map(|address| add_address(address, "lan0")));
        ip(&lan, &commands)?;
        Ok(lan)
    }

    /// Runs `work` on a thread that is on the LAN, as are the threads and programs that it starts.
    pub fn on_lan<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.start_lan()?.on_network(work)
    }

    /// Gives a host that is starting its NICs, addresses and default routes.
    pub(crate) fn plug(&self, host: &Host, init: &Process) -> Result<()> {
        let lan = self.start_lan()?;
        let lock = process::lock(&self.dir.join(OUTSIDE))?;
        let mut inside = vec!["link set lo up".to_owned()];
        for (index, nic) in host.nics.iter().enumerate() {
            if !has_link(&lan, &format!("lan{}", nic.segment))? {
                ip(&lan, &add_bridge(nic.segment))?;
            }
            let port = port_name(host, index);
            let mac = format!("02:f0:00:00:{:02x}:{index:02x}", host.number);
            let cable = [
                format!("link add {port} type veth peer name {} address {mac} netns {}", nic.name, init.pid),
                format!("link set {port} master lan{}", nic.segment),
            ];
            ip(&lan, &[cable, nic.port.commands(&port)].concat())?;
            inside.push(format!("link set {} mtu {} up", nic.name, nic.mtu));
        }
        drop(lock);
        if let Some(first) = host.nics.first() {
            for (address, gateway) in self.addresses(host).iter().zip(self.family().addresses(GATEWAY)) {
                inside.push(add_address(address, &first.name));
                inside.push(format!("route add default via {} dev {} onlink", gateway.addr(), first.name));
            }
        }
        // A new namespace copies this machine's setting, where a new machine would start without.
        init.on_network(|| Ok(fs::write("/proc/sys/net/ipv4/ip_forward", "0")?))?;
        ip(init, &inside)
    }

    pub(crate) fn unplug(&self, host: &Host) -> Result<()> {
        let Some(lan) = process::running(&self.dir.join(OUTSIDE))? else { return Ok(()) };
        for port in (0..host.nics.len()).map(|index| port_name(host, index)) {
            // The kernel may be deleting the port too, if the host has died by itself.
            if has_link(&lan, &port)?
                && let Err(error) = ip(&lan, &[format!("link delete {port}")])
                && has_link(&lan, &port)?
            {
                return Err(error);
            }
        }
        Ok(())
    }

    /// The addresses of a host's first NIC.
    pub fn addresses(&self, host: &Host) -> Vec<IpNet> {
        self.family().addresses(10 + host.number)
    }

    /// Changes the switch port of a host's NIC, or of its first. The change outlasts the host's reboots.
    pub fn change_port(&self, name: &str, nic: Option<&str>, change: impl FnOnce(&mut Port)) -> Result<()> {
        let _lock = process::lock(&self.home(&self.host(name)?.name))?;
        let mut host = self.host(name)?;
        let index = host.nics.iter().position(|found| nic.is_none_or(|wanted| found.name == wanted));
        let index = index.ok_or_else(|| anyhow!("{name} has no NIC {}", nic.unwrap_or_default()))?;
        change(&mut host.nics[index].port);
        host.check()?;
        if self.is_running(name)? {
            ip(&self.start_lan()?, &host.nics[index].port.commands(&port_name(&host, index)))?;
        }
        self.save_host(&host)
    }
}

//! Walks a connection's first packet through the iptables rules. The lab gives both kinds of rules to the real kernel.

use std::net::IpAddr;

use formwork_network_policy::{
    Connection, Filter, LocalPod,
    iptables::{self, Family},
};
use ipnet::IpNet;

use crate::world::World;

pub struct Rules([Vec<Vec<String>>; 2]);

pub struct Packet<'a> {
    pub connection: Connection,
    pub in_link: &'a str,
    /// Empty for a packet to the node itself.
    pub out_link: &'a str,
}

impl Rules {
    pub fn of(filter: &Filter) -> Self {
        Self([Family::Ipv4, Family::Ipv6].map(|family| {
            let script = iptables::script(Some(filter), family, "");
            let rules = script.lines().filter(|line| line.starts_with("-A ") || line.starts_with("-I "));
            rules.map(|rule| rule.split(' ').skip(1).map(Into::into).collect()).collect()
        }))
    }

    pub fn pass(&self, packet: &Packet<'_>) -> bool {
        self.walk(if packet.out_link.is_empty() { "INPUT" } else { "FORWARD" }, packet)
    }

    fn walk(&self, chain: &str, packet: &Packet<'_>) -> bool {
        for rule in self.0[usize::from(packet.connection.from.is_ipv6())].iter().filter(|rule| rule[0] == chain) {
            let (matches, [verb, target]) = rule[1..].split_last_chunk().unwrap();
            match (verb.as_str(), target.as_str()) {
                _ if !fits(matches, packet) => {}
                ("-j", "RETURN") => return true,
                ("-j", "DROP") => return false,
                ("-j", called) if self.walk(called, packet) => {}
                ("-j", _) => return false,
                (_, successor) => return self.walk(successor, packet),
            }
        }
        true
    }
}

fn fits(matches: &[String], packet: &Packet<'_>) -> bool {
    let connection = packet.connection;
    let holds = |network: &str, address: IpAddr| network.parse::<IpNet>().unwrap().contains(&address);
    match matches {
        [] => true,
        [not, flag, value, rest @ ..] if not == "!" => {
            !fits(&[flag.clone(), value.clone()], packet) && fits(rest, packet)
        }
        [flag, value, rest @ ..] => {
            let fit = match flag.as_str() {
                "-s" => holds(value, connection.from),
                "-d" => holds(value, connection.to),
                "-i" => value == packet.in_link,
                "-o" => value == packet.out_link,
                "-p" => *value == connection.protocol.to_string(),
                "--dport" => {
                    let (first, last) = value.split_once(':').unwrap();
                    (first.parse().unwrap()..=last.parse().unwrap()).contains(&connection.port)
                }
                "-m" => false,
                other => panic!("{other} is unknown"),
            };
            fit && fits(rest, packet)
        }
        other => panic!("{other:?} is left over"),
    }
}

pub struct Nodes([(Vec<LocalPod>, Rules); 2]);

impl Nodes {
    pub fn of(world: &World) -> Self {
        Self([0, 1].map(|node| {
            let pods = world.local_pods(node);
            let rules = Rules::of(&world.filter(node, &pods));
            (pods, rules)
        }))
    }

    pub fn pass(&self, connection: Connection) -> bool {
        self.0.iter().all(|(pods, rules)| {
            let link =
                |address| pods.iter().find(|pod| pod.addresses.contains(&address)).map_or("eth0", |pod| &pod.link);
            rules.pass(&Packet { connection, in_link: link(connection.from), out_link: link(connection.to) })
        })
    }
}

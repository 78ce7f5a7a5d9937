//! A filter as a script for `nft -f`, which takes effect whole or not at all.

use std::{collections::BTreeMap, fmt::Write};

use ipnet::IpNet;

use crate::{
    addresses::Family,
    decide::{Ports, SetId},
    filter::{Action, Filter, HOOKS, Match, Rule, Side},
};

/// In the family `inet`.
pub const TABLE: &str = "formwork-policy";
/// It is there whenever the table is.
pub const CHAIN: &str = HOOKS[1];

/// Removes the table, if it is there.
pub fn removal() -> String {
    format!("table inet {TABLE}\ndelete table inet {TABLE}\n")
}

pub fn script(filter: &Filter) -> String {
    let mut sets = BTreeMap::new();
    let mut chains = String::new();
    for chain in &filter.chains {
        let _ = writeln!(chains, "  chain {} {{", chain.name);
        if HOOKS.contains(&chain.name.as_str()) {
            let _ = writeln!(chains, "    type filter hook {} priority -10", chain.name);
        }
        for line in chain.rules.iter().filter_map(|rule| line(rule, filter, &mut sets)) {
            let _ = writeln!(chains, "    {line}");
        }
        chains.push_str("  }\n");
    }
    let mut script = format!("{}table inet {TABLE} {{\n", removal());
    for (name, (kind, networks)) in sets {
        let elements: Vec<String> = networks.iter().map(ToString::to_string).collect();
        let elements = elements.join(", ");
        let _ = writeln!(script, "  set {name} {{ type {kind}; flags interval; elements = {{ {elements} }} }}");
    }
    script + &chains + "}\n"
}

fn field(side: Side, family: Family) -> &'static str {
    match (family, side) {
        (Family::Ipv4, Side::Source) => "ip saddr",
        (Family::Ipv4, Side::Destination) => "ip daddr",
        (Family::Ipv6, Side::Source) => "ip6 saddr",
        (Family::Ipv6, Side::Destination) => "ip6 daddr",
    }
}

/// By name, the type and the elements of the sets that the rules use.
type Sets<'a> = BTreeMap<String, (&'static str, &'a [IpNet])>;

/// `None` for a rule that can match nothing.
fn line<'a>(Rule(matches, action): &Rule, filter: &'a Filter, sets: &mut Sets<'a>) -> Option<String> {
    let mut words = Vec::new();
    for matched in matches {
        words.push(match *matched {
            Match::Established => "ct state established,related".into(),
            Match::NeighbourDiscovery(kind) => format!("icmpv6 type {kind}"),
            Match::FromLink(ref link) => format!("iifname \"{link}\""),
            Match::ToLink(ref link) => format!("oifname \"{link}\""),
            Match::In(side, network) => format!("{} {network}", field(side, Family::of(network.addr()))),
            Match::NotIn(side, network) => format!("{} != {network}", field(side, Family::of(network.addr()))),
            Match::InSet(side, SetId(index), family) => match filter.sets[index].of_family(family) {
                [] => return None,
                [only] => format!("{} {only}", field(side, family)),
                networks => {
                    let kind = if family == Family::Ipv4 { "ipv4_addr" } else { "ipv6_addr" };
                    let name = format!("peers{index}_{kind}");
                    sets.insert(name.clone(), (kind, networks));
                    format!("{} @{name}", field(side, family))
                }
            },
            Match::Ports(Ports::Any) => continue,
            Match::Ports(Ports::OfProtocol(protocol)) => format!("meta l4proto {protocol}"),
            Match::Ports(Ports::Range { protocol, first, last }) if first == last => {
                format!("{protocol} dport {first}")
            }
            Match::Ports(Ports::Range { protocol, first, last }) => format!("{protocol} dport {first}-{last}"),
        });
    }
    words.push(match action {
        Action::Return => "return".into(),
        Action::Drop => "drop".into(),
        Action::Jump(chain) => format!("jump {chain}"),
        Action::Goto(chain) => format!("goto {chain}"),
    });
    Some(words.join(" "))
}

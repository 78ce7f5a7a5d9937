//! A filter as input for `iptables-restore --noflush`, which takes effect whole for one family or not at all.
//!
//! The chains are in the `mangle` table. In `filter`, another program's rule could accept a packet before ours see it.
//! They accept nothing themselves, and need no ipset: a set is one rule for each of its networks.

use std::fmt::Write;

pub use crate::addresses::Family;
use crate::{
    decide::{Ports, SetId},
    filter::{Action, Filter, HOOKS, Match, Rule, Side},
};

pub const TABLE: &str = "mangle";
const PREFIX: &str = "FORMWORK-POLICY-";

fn chain_name(name: &str) -> String {
    format!("{PREFIX}{}", name.to_uppercase())
}

/// The rules that lead from the kernel's chains to ours, each without its verb.
fn hooks() -> [String; 2] {
    HOOKS.map(|hook| format!("{} -j {}", hook.to_uppercase(), chain_name(hook)))
}

fn has_rule(listed: &str, rule: &str) -> bool {
    listed.lines().any(|line| line.strip_prefix("-A ") == Some(rule))
}

/// `listed` is what `iptables -t mangle -S` prints.
pub fn is_in_place(listed: &str) -> bool {
    hooks().iter().all(|rule| has_rule(listed, rule))
}

/// Replaces whatever of ours is `listed` by a filter, or by nothing.
pub fn script(filter: Option<&Filter>, family: Family, listed: &str) -> String {
    let chains = filter.map_or(&[][..], |filter| &filter.chains);
    let wanted: Vec<String> = chains.iter().map(|chain| chain_name(&chain.name)).collect();
    let present = listed.lines().filter_map(|line| line.strip_prefix("-N "));
    let stale: Vec<&str> =
        present.filter(|name| name.starts_with(PREFIX) && !wanted.iter().any(|it| it == name)).collect();

    let mut script = format!("*{TABLE}\n");
    // Declaring a chain empties it.
    for name in wanted.iter().map(String::as_str).chain(stale.iter().copied()) {
        let _ = writeln!(script, ":{name} - [0:0]");
    }
    if let Some(filter) = filter {
        for (chain, name) in chains.iter().zip(&wanted) {
            for line in chain.rules.iter().flat_map(|rule| lines(rule, filter, family)) {
                let _ = writeln!(script, "-A {name}{line}");
            }
        }
    }
    for rule in hooks() {
        match (filter, has_rule(listed, &rule)) {
            (Some(_), false) => script += &format!("-I {rule}\n"),
            (None, true) => script += &format!("-D {rule}\n"),
            _ => {}
        }
    }
    for name in stale {
        let _ = writeln!(script, "-X {name}");
    }
    script + "COMMIT\n"
}

/// One for each network of the rule's set, and none if the rule is about the other family.
fn lines(Rule(matches, action): &Rule, filter: &Filter, family: Family) -> Vec<String> {
    let flag = |side: Side| if side == Side::Source { "-s" } else { "-d" };
    let mut common = String::new();
    let mut alternatives = vec![String::new()];
    for matched in matches {
        common += &match *matched {
            Match::In(_, network) | Match::NotIn(_, network) if Family::of(network.addr()) != family => {
                return Vec::new();
            }
            Match::InSet(_, _, of_set) if of_set != family => return Vec::new(),
            Match::NeighbourDiscovery(_) if family == Family::Ipv4 => return Vec::new(),
            Match::Established => " -m conntrack --ctstate RELATED,ESTABLISHED".into(),
            Match::NeighbourDiscovery(kind) => format!(" -p ipv6-icmp --icmpv6-type {kind}"),
            Match::FromLink(ref link) => format!(" -i {link}"),
            Match::ToLink(ref link) => format!(" -o {link}"),
            Match::In(side, network) => format!(" {} {network}", flag(side)),
            Match::NotIn(side, network) => format!(" ! {} {network}", flag(side)),
            Match::InSet(side, SetId(index), _) => {
                let networks = filter.sets[index].of_family(family).iter();
                alternatives = networks.map(|network| format!(" {} {network}", flag(side))).collect();
                continue;
            }
            Match::Ports(Ports::Any) => continue,
            Match::Ports(Ports::OfProtocol(protocol)) => format!(" -p {protocol}"),
            Match::Ports(Ports::Range { protocol, first, last }) => format!(" -p {protocol} --dport {first}:{last}"),
        };
    }
    let target = match action {
        Action::Return => "-j RETURN".into(),
        Action::Drop => "-j DROP".into(),
        Action::Jump(chain) => format!("-j {}", chain_name(chain)),
        Action::Goto(chain) => format!("-g {}", chain_name(chain)),
    };
    alternatives.into_iter().map(|own| format!("{own}{common} {target}")).collect()
}

//! The network map: hosts along the top, a lane for each network, and a line for each link between them.

use std::collections::{BTreeMap, BTreeSet};

use axum::response::Response;
use formwork_api::{
    agent::inventory::Interface,
    formation::{Member, MemberHealth, Purpose},
};
use formwork_core::{
    access::Action,
    formation::DEFAULT_MTU,
    model::{Host, Network},
};
use ipnet::IpNet;
use jiff::Timestamp;
use maud::{Markup, html};

use super::{
    CLUSTER,
    cluster::{Tab, View},
    hosts, members,
    parts::{self, Tone},
    reach,
};
use crate::http::Route;

const MOST_HOSTS: usize = 40;
const MOST_LANES: usize = 8;
/// In pixels: the lanes' labels, a host's column, a lane, and a line of text.
const MARGIN: usize = 190;
const COLUMN: usize = 216;
const LANE: usize = 72;
const LINE: usize = 24;

pub fn routes() -> Vec<Route> {
    vec![Route::get(format!("{CLUSTER}/network"), "consoleNetwork", "The network", show).action(Action::DescribeHosts)]
}

struct Lane {
    title: String,
    network: IpNet,
    /// The formation's network that it stands for.
    formed: Option<Network>,
}

struct Link {
    lane: usize,
    /// The interface, and what it is built on.
    name: String,
    address: String,
    vlan: Option<u16>,
    mtu: i64,
    has_carrier: bool,
    /// The host is to have it, and has not reported it.
    planned: bool,
}

struct Node<'a> {
    host: &'a Host,
    state: (Tone, &'static str),
    /// The VIPs and the LoadBalancer Services' addresses that it holds.
    vips: Vec<String>,
    links: Vec<Link>,
}

/// The formation's networks or else the machine networks, then the others by how many hosts they have.
fn lanes(view: &View) -> Vec<Lane> {
    let formation = view.state.formation().filter(|_| view.may(Action::DescribeMembers));
    let formed = formation.iter().flat_map(|it| &it.networks).flat_map(|formed| {
        let title = match formed.purpose {
            Purpose::Mgmt => "Management",
            Purpose::Storage => "Storage",
            Purpose::Overlay => "Overlay",
            Purpose::Provider => "Provider",
        };
        formed.cidrs.iter().map(move |&network| Lane { title: title.into(), network, formed: Some(formed.clone()) })
    });
    let mut others: Vec<_> = view.state.host_networks().into_iter().collect();
    // A VIP that a host holds is reported as a network of one address.
    others.retain(|(network, _)| network.prefix_len() < network.max_prefix_len());
    others.sort_by_key(|(_, hosts)| std::cmp::Reverse(hosts.len()));
    let lane = |title: &str, network: IpNet| Lane { title: title.into(), network, formed: None };
    let machine = view.cluster().spec.networks.machine.iter().map(|&network| lane("Machine network", network));
    let mut seen = BTreeSet::new();
    let all = formed.chain(machine).chain(others.into_iter().map(|(network, _)| lane("Other network", network)));
    all.filter(|lane| seen.insert(lane.network)).take(MOST_LANES).collect()
}

fn reported(host: &Host, lane: usize, network: &IpNet) -> Option<Link> {
    let hardware = host.hardware.as_ref()?;
    let (nic, address) = hardware.address_in(network)?;
    let Interface { name, lower, vlan_id, .. } = hardware.inventory.interfaces.iter().find(|it| it.name == nic.name)?;
    let name = if lower.is_empty() { name.clone() } else { format!("{name} on {}", lower.join("+")) };
    let address = address.to_string();
    let has_carrier = nic.has_carrier;
    Some(Link { lane, name, address, vlan: *vlan_id, mtu: nic.mtu, has_carrier, planned: false })
}

/// The link that the formation gives a member.
fn given(member: &Member, lane: usize, Lane { network, formed, .. }: &Lane) -> Option<Link> {
    let Network { purpose, vlan, mtu, .. } = formed.as_ref()?;
    let address = member.addresses.get(purpose)?.iter().find(|address| network.contains(*address))?.to_string();
    let name = members::link_name(member.links.iter().find(|link| link.purposes.contains(purpose))?);
    let vlan = Some(*vlan).filter(|tag| *tag != 0);
    let mtu = mtu.unwrap_or(DEFAULT_MTU).into();
    Some(Link { lane, name, address, vlan, mtu, has_carrier: true, planned: member.health != MemberHealth::Healthy })
}

fn node<'a>(view: &View, host: &'a Host, member: Option<&Member>, lanes: &[Lane]) -> Node<'a> {
    // An inventory is taken before the install, so it knows nothing of later changes to a member's links.
    let is_wired = member.is_some_and(|it| it.health != MemberHealth::Unknown);
    let link = |(index, lane): (usize, &Lane)| {
        let found = reported(host, index, &lane.network);
        let wanted = member.and_then(|it| given(it, index, lane));
        match (found, wanted) {
            (Some(found), Some(_)) if lane.formed.as_ref().is_some_and(|it| it.mtu.is_none()) => Some(found),
            (found, wanted) if is_wired => wanted.or(found),
            (found, wanted) => found.or(wanted),
        }
    };
    let held =
        view.cluster().held_vips().into_iter().filter(|vip| member.is_some_and(|it| it.vips.contains(&vip.kind)));
    let vips: Vec<_> = view.cluster().held_vips().into_iter().map(|vip| vip.address).collect();
    let facts = member.and_then(|_| view.state.facts(host, Timestamp::now()));
    let others = facts.into_iter().flat_map(|facts| &facts.vips).filter(|address| !vips.contains(address));
    let of_services = others.map(|address| format!("Service {address}"));
    Node {
        host,
        state: view.state_of(host),
        vips: held.map(|vip| format!("{} {}", vip.kind, vip.address)).chain(of_services).collect(),
        links: lanes.iter().enumerate().filter_map(link).collect(),
    }
}

/// The value that most of a lane's links have.
fn usual<T: Ord>(nodes: &[Node<'_>], lane: usize, of: impl Fn(&Link) -> T) -> Option<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    nodes
        .iter()
        .flat_map(|it| &it.links)
        .filter(|it| it.lane == lane)
        .for_each(|it| *counts.entry(of(it)).or_default() += 1);
    counts.into_iter().max_by_key(|(_, count)| *count).map(|(value, _)| value)
}

/// SVG does not wrap or cut text.
fn clipped(text: &str, most: usize) -> Markup {
    let cut = text.char_indices().nth(most).map(|(end, _)| &text[..end]);
    html! { @if let Some(start) = cut { title { (text) } (start) "…" } @else { (text) } }
}

fn draw(view: &View, lanes: &[Lane], nodes: &[Node<'_>]) -> Markup {
    let tall = 60 + LINE * nodes.iter().map(|node| node.vips.len()).max().unwrap_or(0);
    let level = |lane: usize| tall + (lane + 1) * LANE;
    let width = MARGIN + COLUMN * nodes.len();
    let height = level(lanes.len()) - LANE + 32;
    let mtus: Vec<_> = (0..lanes.len()).map(|lane| usual(nodes, lane, |link| link.mtu)).collect();
    html! {
        svg.map width=(width) height=(height) role="group" aria-label="Hosts and their links to each network" {
            @for (index, lane) in lanes.iter().enumerate() {
                g.(format!("stage-{index}")) {
                    line.lane x1=(MARGIN - 16) x2=(width - 16) y1=(level(index)) y2=(level(index)) {}
                    text.strong x="0" y=(level(index) - 14) { (lane.title) }
                    text x="0" y=(level(index) + 4) { (clipped(&lane.network.to_string(), 24)) }
                    text.muted x="0" y=(level(index) + 21) {
                        @if let Some(tag) = usual(nodes, index, |link| link.vlan).flatten() { "VLAN " (tag) " · " }
                        @if let Some(mtu) = mtus[index] { "MTU " (mtu) } @else { "No host is on it" }
                    }
                }
            }
            @for (column, Node { host, state: (tone, state), vips, links }) in nodes.iter().enumerate() {
                @let left = MARGIN + column * COLUMN;
                // Links to lower lanes run to the left of the labels of higher ones.
                @for (rank, link) in links.iter().rev().enumerate() {
                    @let (x, y) = (left + 16 + rank * 12, level(link.lane));
                    @let is_odd = Some(link.mtu) != mtus[link.lane];
                    g.(format!("stage-{}", link.lane)).cut[!link.has_carrier].planned[link.planned] {
                        line.link x1=(x) x2=(x) y1=(tall) y2=(y) {}
                        circle cx=(x) cy=(y) r="5" {}
                        text x=(x + 10) y=(y - 28) { (clipped(&link.address, 24)) }
                        text.muted.odd[is_odd || !link.has_carrier] x=(x + 10) y=(y - 12) {
                            (clipped(&link.name, 22))
                            @if !link.has_carrier { " · no carrier" } @else if is_odd { " · MTU " (link.mtu) }
                        }
                    }
                }
                a href=(hosts::path(view, host)) {
                    rect.host x=(left) y="1" width=(COLUMN - 16) height=(tall) rx="8" {}
                    text.strong x=(left + 14) y="26" { (clipped(&host.name(), 20)) }
                    text.muted x=(left + 14) y="45" { (parts::role(view.role_of(host))) " · " (state) }
                    circle.(tone) cx=(left + COLUMN - 32) cy="21" r="4" {}
                    @for (row, vip) in vips.iter().enumerate() {
                        rect.vip x=(left + 10) y=(54 + row * LINE) width=(COLUMN - 36) height="20" rx="10" {}
                        text.vip x=(left + 20) y=(68 + row * LINE) { (clipped(vip, 26)) }
                    }
                }
            }
        }
    }
}

/// The map in words, for a screen that is too narrow for the picture.
fn list(view: &View, lanes: &[Lane], nodes: &[Node<'_>]) -> Markup {
    html! {
        ul.checks {
            @for Node { host, state, vips, links } in nodes {
                li {
                    .inline { a href=(hosts::path(view, host)) { (host.name()) } (parts::badge(*state)) }
                    @for (link, lane) in links.iter().filter_map(|link| Some((link, lanes.get(link.lane)?))) {
                        div {
                            (link.address)
                            span.sub {
                                (lane.title) " · " (link.name) " · MTU " (link.mtu)
                                @if let Some(tag) = link.vlan { " · VLAN " (tag) }
                                @if !link.has_carrier { " · no carrier" }
                            }
                        }
                    }
                    @if !vips.is_empty() { span.sub { "Holds " (vips.join(", ")) } }
                }
            }
        }
    }
}

async fn show(view: View) -> Response {
    let lanes = lanes(&view);
    let hosts = hosts::ordered(&view);
    let members = if view.may(Action::DescribeMembers) { view.members() } else { &[] };
    let shown = hosts.iter().take(MOST_HOSTS).map(|it| &*it.host);
    let nodes: Vec<Node<'_>> =
        shown.map(|host| node(&view, host, members.iter().find(|it| it.id == host.key.id), &lanes)).collect();
    let map = match nodes.is_empty() {
        true => parts::empty("Nothing to draw yet", html! { p { "The map is drawn from what hosts report." } }),
        false => html! {
            .body.for-wide { (parts::scrolling("Network map", draw(&view, &lanes, &nodes))) }
            .for-narrow { (list(&view, &lanes, &nodes)) }
        },
    };
    let aside = html! {
        @if nodes.iter().flat_map(|node| &node.links).any(|link| link.planned) { "A dotted link is planned, and not seen to work. " }
        @if hosts.len() > nodes.len() { (nodes.len()) " of " (hosts.len()) " hosts" }
    };
    view.show(Tab::Network, html! { (parts::card("map", "Network map", aside, map)) (reach::card(&view)) })
}

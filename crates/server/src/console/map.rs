//! The network map: hosts along the top, a lane for each network, and a line for each link between them.

use std::collections::BTreeMap;

use axum::response::Response;
use formwork_core::{access::Action, host::Host};
use ipnet::IpNet;
use maud::{Markup, html};

use super::{
    CLUSTER,
    cluster::{Tab, View},
    hosts, parts, reach,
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
}

struct Link {
    lane: usize,
    /// The interface, and what it is built on.
    name: String,
    address: String,
    vlan: Option<u16>,
    mtu: i64,
    has_carrier: bool,
}

struct Node<'a> {
    host: &'a Host,
    /// The VIPs that it holds.
    vips: Vec<String>,
    links: Vec<Link>,
}

/// The machine networks, then the others by how many hosts they have.
fn lanes(view: &View) -> Vec<Lane> {
    let machine = &view.cluster().settings.networks.machine;
    let mut others: Vec<_> = view.state.host_networks().into_iter().filter(|(it, _)| !machine.contains(it)).collect();
    others.sort_by_key(|(_, hosts)| std::cmp::Reverse(hosts.len()));
    let lane = |title: &str, network: IpNet| Lane { title: title.into(), network };
    let machine = machine.iter().map(|&network| lane("Machine network", network));
    machine.chain(others.into_iter().map(|(network, _)| lane("Other network", network))).take(MOST_LANES).collect()
}

fn node<'a>(host: &'a Host, lanes: &[Lane]) -> Node<'a> {
    let link = |(lane, Lane { network, .. }): (usize, &Lane)| {
        let hardware = host.hardware.as_ref()?;
        let (nic, address) = hardware.address_in(network)?;
        let interface = hardware.inventory.interfaces.iter().find(|it| it.name == nic.name)?;
        let name = if interface.lower.is_empty() {
            nic.name.clone()
        } else {
            format!("{} on {}", nic.name, interface.lower.join("+"))
        };
        Some(Link {
            lane,
            name,
            address: address.to_string(),
            vlan: interface.vlan_id,
            mtu: nic.mtu,
            has_carrier: nic.has_carrier,
        })
    };
    Node { host, vips: Vec::new(), links: lanes.iter().enumerate().filter_map(link).collect() }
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
    let (width, height) = (MARGIN + COLUMN * nodes.len(), level(lanes.len()) - LANE + 32);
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
            @for (column, Node { host, vips, links }) in nodes.iter().enumerate() {
                @let left = MARGIN + column * COLUMN;
                @let (tone, state) = parts::host_status(host);
                // Links to lower lanes run to the left of the labels of higher ones.
                @for (rank, link) in links.iter().rev().enumerate() {
                    @let (x, y) = (left + 16 + rank * 12, level(link.lane));
                    @let is_odd = Some(link.mtu) != mtus[link.lane];
                    g.(format!("stage-{}", link.lane)).cut[!link.has_carrier] {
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
                    text.muted x=(left + 14) y="45" { (parts::role(host.effective_role())) " · " (state) }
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

async fn show(view: View) -> Response {
    let (lanes, members) = (lanes(&view), hosts::ordered(&view));
    let nodes: Vec<Node<'_>> = members.iter().take(MOST_HOSTS).map(|member| node(&member.host, &lanes)).collect();
    let map = match nodes.is_empty() {
        true => parts::empty("Nothing to draw yet", html! { p { "The map is drawn from what hosts report." } }),
        false => html! { .body { (parts::scrolling("Network map", draw(&view, &lanes, &nodes))) } },
    };
    let aside = html! { @if members.len() > nodes.len() { (nodes.len()) " of " (members.len()) " hosts" } };
    view.show(Tab::Network, html! { (parts::card("map", "Network map", aside, map)) (reach::card(&view)) })
}

//! `formwork network`.

use std::process::ExitCode;

use anyhow::Result;
use formwork_api::formation::{Finding, Formation, Member, MtuRequest, Network, Purpose, Topology};
use formwork_client::Method;
use formwork_core::value::one_line;
use formwork_kubeconfig::Kubeconfig;

use super::{Api, Common, explain, joined};
use crate::{
    commands::kubeconfig,
    connection::block_on,
    output::{facts, sections, table},
};

/// Show a cluster's networks and VIPs, find what is amiss with them, change an MTU, and explain NetworkPolicies
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  formwork network show\n  formwork network set-mtu storage 9000\n  formwork network explain shop/web-1 shop/db-0 5432"
)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    common: Common,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the formation: networks, VIPs with their holders, and the provider
    Show,
    /// Show what is amiss with the formation; exits with 1 if anything is
    Findings,
    /// Change the MTU of storage or overlay, once every member has proven it
    SetMtu {
        /// storage or overlay
        purpose: Purpose,
        mtu: u32,
    },
    /// Say which NetworkPolicy allows or drops a connection; exits with 1 if it is dropped
    Explain(explain::Args),
}

pub fn run(Args { action, common }: Args) -> Result<ExitCode> {
    let output = common.output;
    let show_explanation = async |question: &explain::Args, kubeconfig: Kubeconfig| {
        let explanations = explain::explain(question, &kubeconfig).await?;
        output.show(&explanations, || explain::describe(&explanations))?;
        Ok(ExitCode::from(u8::from(explanations.iter().any(|it| !it.allowed))))
    };
    if let Action::Explain(question @ explain::Args { kubeconfig: Some(path), .. }) = &action {
        return block_on(show_explanation(question, Kubeconfig::load_and_log_in(path, None)?));
    }
    common.with(async |api| {
        match action {
            Action::Show => {
                let formation: Formation = api.get("networks").await?;
                let text = describe(api, &formation).await?;
                output.show(&formation, || text)?;
            }
            Action::Findings => {
                let findings: Vec<Finding> = api.get("findings").await?;
                let line = |it: &Finding| format!("{:<7}  {}: {}", it.severity, it.code, one_line(&it.message));
                output.show(&findings, || {
                    if findings.is_empty() {
                        "Nothing is amiss.".into()
                    } else {
                        joined(findings.iter().map(line), "\n")
                    }
                })?;
                return Ok(ExitCode::from(u8::from(!findings.is_empty())));
            }
            Action::Explain(question) => {
                let kubeconfig = Kubeconfig::parse(&kubeconfig::for_a_moment(api).await?, None)?;
                return show_explanation(&question, kubeconfig).await;
            }
            Action::SetMtu { purpose, mtu } => {
                let formation: Formation =
                    api.send(Method::PUT, &format!("networks/{purpose}/mtu"), &MtuRequest { mtu: mtu.into() }).await?;
                output.show(&formation, || format!("The MTU of {purpose} is {mtu}."))?;
            }
        }
        Ok(ExitCode::SUCCESS)
    })
}

pub(super) async fn describe(api: Api<'_>, formation: &Formation) -> Result<String> {
    if formation.networks.is_empty() {
        return Ok("The cluster has no formation: all its traffic rides the machine network.".into());
    }
    let members: Vec<Member> = api.get("members").await?;
    let or = |value: Option<i64>, absent: &str| value.map_or(absent.into(), |value| value.to_string());
    let network = |it: &Network| {
        let cidrs = joined([&it.cidr].into_iter().chain(&it.secondary_cidr), ",");
        [
            it.purpose.to_string(),
            cidrs,
            or(it.vlan, "-"),
            or(it.mtu, "default"),
            it.gateway.clone().unwrap_or("-".into()),
        ]
    };
    let vips =
        formation.vips.iter().chain(&formation.secondary_vips).flat_map(|vips| vips.each()).map(|(kind, address)| {
            let holders = joined(members.iter().filter(|it| it.vips.contains(&kind)).map(|it| &it.name), ",");
            [kind.to_string(), address, if holders.is_empty() { "-".into() } else { holders }]
        });
    Ok(sections([
        table(["NETWORK", "CIDR", "VLAN", "MTU", "GATEWAY"], formation.networks.iter().map(network)),
        if formation.vips.is_some() { table(["VIP", "ADDRESS", "HELD BY"], vips) } else { String::new() },
        facts([
            ("Planned size", or(formation.planned_control_plane_size, "")),
            ("Provider", joined(formation.provider_topology, "")),
            ("Provider VLAN", or(formation.provider_vlan, "")),
            ("Floating ranges", formation.floating_ranges.join(", ")),
            ("Transit range", formation.transit_cidr.clone().unwrap_or_default()),
        ]),
        static_routes(formation, &members),
    ]))
}

/// Without the gateway VIP, the next hop is the founder.
fn static_routes(formation: &Formation, members: &[Member]) -> String {
    let vips = formation.vips.iter().chain(&formation.secondary_vips).filter_map(|vips| vips.provider_gw.clone());
    let founder = members
        .iter()
        .min_by_key(|member| member.number.unwrap_or(u16::MAX))
        .and_then(|it| it.addresses.get(&Purpose::Mgmt));
    let hops: Vec<String> = vips.chain(founder.into_iter().flatten().map(ToString::to_string)).collect();
    let route = |range: &String| {
        let hop = hops.iter().find(|hop| hop.contains(':') == range.contains(':'))?;
        Some(format!("  ip route add {range} via {hop}"))
    };
    let routed = formation.floating_ranges.iter().filter(|_| formation.provider_topology == Some(Topology::RoutedHost));
    match joined(routed.filter_map(route), "\n") {
        routes if routes.is_empty() => routes,
        routes => format!("The LAN's router needs a static route for each floating range:\n{routes}"),
    }
}

//! What the add-ons cost at rest, and how soon a Service's address answers again when its holder is lost.

use std::{
    io::{Read, Write},
    net::{SocketAddr, TcpStream},
    path::Path,
    process::Command,
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use formwork_bundle::packages::output_of;
use formwork_lab::Lab;

use super::{
    install::{HOSTS, in_new_lab, kubectl},
    process::judge,
    running,
};
use crate::demo;

const BETWEEN_VISITS: Duration = Duration::from_millis(25);

fn installed(formwork: &Path, dir: &Path, control_planes: &str) -> Result<Lab> {
    output_of(Command::new(formwork).args(["lab", "up", "--control-planes", control_planes, "--dir"]).arg(dir))?;
    Lab::open(dir)
}

/// The PSS of all of a host's processes, in MiB, after a rest.
fn idle_node(lab: &Lab) -> Result<f64> {
    thread::sleep(running::REST);
    let sizes =
        output_of(lab.command(HOSTS[0], "sh").args(["-c", "cat /proc/[0-9]*/smaps_rollup 2> /dev/null; true"]))?;
    let kibibytes =
        sizes.lines().filter_map(|line| line.strip_prefix("Pss:")?.trim().trim_end_matches(" kB").parse::<f64>().ok());
    Ok(kibibytes.sum::<f64>() / 1024.0)
}

fn visit(address: SocketAddr) -> Result<()> {
    let mut stream = TcpStream::connect_timeout(&address, Duration::from_millis(500))?;
    stream.set_read_timeout(Some(Duration::from_millis(500)))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    Ok(stream.read_exact(&mut [0])?)
}

/// When the first of the visits that start forty times a second was answered.
fn first_answer(lab: &Lab, address: SocketAddr) -> Result<Instant> {
    lab.on_lan(|| {
        let (answered, answers) = mpsc::channel();
        let attempt = |_| {
            let answered = answered.clone();
            thread::spawn(move || visit(address).map(|()| answered.send(Instant::now())));
            answers.recv_timeout(BETWEEN_VISITS).ok()
        };
        (0..2400).find_map(attempt).context("the Service has not answered for a minute")
    })
}

/// Cuts the holder's power, and then lets the cluster recover.
fn failover(lab: &Lab, address: SocketAddr) -> Result<f64> {
    first_answer(lab, address)?;
    let holder = running::holder_of(lab, address.ip())?;
    let started = Instant::now();
    lab.kill(holder)?;
    let outage = first_answer(lab, address)? - started;
    running::recover(lab, holder)?;
    Ok(outage.as_secs_f64())
}

pub fn run(formwork: &Path, runs: u8) -> Result<()> {
    let mut figures = Vec::new();
    in_new_lab(|dir| {
        let lab = installed(formwork, dir, "1")?;
        figures.push(("an idle single node, in MiB of PSS", idle_node(&lab)?, 850.0));
        demo::start_application(&lab)?;
        kubectl(&lab, "create ingress hello --rule=/*=hello:80")?;
        kubectl(&lab, "wait --timeout=300s --for=jsonpath={.status.loadBalancer.ingress} ingress/hello")?;
        println!("the same with Traefik and the demo's application: {:.0} MiB", idle_node(&lab)?);
        Ok(())
    })?;
    in_new_lab(|dir| {
        let lab = installed(formwork, dir, "3")?;
        let address = SocketAddr::new(demo::start_application(&lab)?.0.parse()?, 80);
        let agents = running::idle_agents(&lab)?;
        let outages = (0..runs).map(|_| failover(&lab, address)).collect::<Result<Vec<f64>>>()?;
        println!("idle agents' RSS, in MiB: {agents:.1?}\nthe address answered again after, in s: {outages:.2?}");
        figures.push(("largest idle agent, in MiB", agents.into_iter().fold(0.0, f64::max), 40.0));
        figures.push(("slowest return of a Service's address, in s", outages.into_iter().fold(0.0, f64::max), 2.0));
        Ok(())
    })?;
    judge(&figures)
}

//! What the server spends on clusters and hosts. Each part has a new server on an empty directory, and runs once.

use std::{
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use formwork_client::Method;
use futures_util::future::try_join_all;
use tempfile::TempDir;

use super::{
    crowd::{Cluster, Site, each},
    postgres::Postgres,
    process::judge,
};
use crate::workspace;

/// The pace of a host with nothing pending.
const MINUTE: Duration = Duration::from_secs(60);

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(work)
}

/// Not the temporary directory, which may be memory, where a sync is free.
fn on_disk() -> Result<TempDir> {
    Ok(TempDir::new_in(workspace().join("target"))?)
}

async fn on_new_site<T>(formwork: &Path, work: impl AsyncFnOnce(&Site) -> Result<T>) -> Result<T> {
    let dir = on_disk()?;
    work(&Site::start(formwork, dir.path()).await?).await
}

fn p99_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() * 99 / 100].as_secs_f64() * 1e3
}

/// CPU milliseconds for each host over a minute at the server's pace.
async fn paced(site: &Site, clusters: &[Cluster]) -> Result<f64> {
    let (hosts, start) = (clusters.iter().flat_map(|it| &it.hosts).collect::<Vec<_>>(), Instant::now());
    let first = |place: usize| start + MINUTE.mul_f64(place as f64 / hosts.len() as f64);
    let polling =
        try_join_all(hosts.iter().enumerate().map(|(place, host)| site.obey(host, first(place), start + MINUTE)));
    Ok(site.cost(polling).await?.0 / hosts.len() as f64)
}

async fn create_cost(site: &Site) -> Result<f64> {
    const CLUSTERS: usize = 1000;
    Ok(site.cost(each(0..CLUSTERS, async |_| site.define(3).await)).await?.0 / CLUSTERS as f64)
}

/// CPU milliseconds for one host's round, when rounds follow each other without a pause.
async fn round_cost(site: &Site, clusters: &[Cluster]) -> Result<f64> {
    const ROUNDS: usize = 20;
    let hosts: usize = clusters.iter().map(|cluster| cluster.hosts.len()).sum();
    let mut spent = 0.0;
    for _ in 0..ROUNDS {
        spent += site.cost(site.rounds(clusters)).await?.0;
    }
    Ok(spent / (ROUNDS * hosts) as f64)
}

async fn read_cost(site: &Site, path: &str) -> Result<f64> {
    const READS: usize = 50;
    Ok(site.cost(each(0..READS, async |_| site.call(Method::GET, path).await)).await?.0 / READS as f64)
}

/// From sending a report that turns the cluster, until a GET has shown that.
async fn reactions(site: &Site, cluster: &Cluster) -> Result<f64> {
    let (host, mut times) = (&cluster.hosts[0], Vec::new());
    for (memory_gib, ready) in [(2, false), (128, true)].into_iter().cycle().take(400) {
        let (inventory, started) = (host.inventory(memory_gib), Instant::now());
        site.report(host, "inventory", inventory).await?;
        ensure!(site.is_ready(cluster).await? == ready, "the next GET did not show a report");
        times.push(started.elapsed());
    }
    Ok(p99_ms(times))
}

async fn seconds_to_ready(site: &Site) -> Result<f64> {
    let (start, cluster) = (Instant::now(), site.cluster(3).await?);
    let hosts = (0..).zip(&cluster.hosts);
    let polling =
        try_join_all(hosts.map(|(late, host)| site.obey(host, start + Duration::from_secs(late), start + MINUTE * 3)));
    let ready = async {
        while !site.is_ready(&cluster).await? {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(start.elapsed().as_secs_f64())
    };
    tokio::select! {
        seconds = ready => seconds,
        ended = polling => ended.and(Err(anyhow::anyhow!("paced hosts never made the cluster ready"))),
    }
}

pub fn requests(formwork: &Path, _: u8) -> Result<()> {
    block_on(async {
        let (idle, create, list) = on_new_site(formwork, async |site| {
            let idle = site.server.resident_mib()?;
            Ok((idle, create_cost(site).await?, read_cost(site, "/v2/clusters").await?))
        })
        .await?;
        let (round, minute, reaction, to_ready) = on_new_site(formwork, async |site| {
            let clusters = site.ready_clusters(20, 5).await?;
            let round = round_cost(site, &clusters).await?;
            let minute = paced(site, &clusters).await?;
            Ok((round, minute, reactions(site, &clusters[0]).await?, seconds_to_ready(site).await?))
        })
        .await?;
        let get =
            on_new_site(formwork, async |site| read_cost(site, &site.ready_clusters(1, 100).await?[0].path).await)
                .await?;
        let (large, beside) = on_new_site(formwork, async |site| {
            let small = site.ready_clusters(1, 3).await?;
            let (spent, large) = site.cost(site.ready_clusters(1, 200)).await?;
            // A thread of its own, so that making the large reports does not delay the client that is timed.
            let busy = std::thread::scope(|scope| {
                let rounds = scope.spawn(|| block_on(async { site.apart().await?.rounds(&large).await }));
                let timed = scope.spawn(|| block_on(async { reactions(&site.apart().await?, &small[0]).await }));
                rounds.join().ok().zip(timed.join().ok())
            });
            let (rounds, p99) = busy.ok_or_else(|| anyhow::anyhow!("a client panicked"))?;
            Ok((spent / 1000.0, rounds.and(p99)?))
        })
        .await?;
        judge(&[
            ("idle memory, MiB", idle, 20.0),
            ("create a cluster, CPU ms", create, 0.71),
            ("list 1,000 clusters, CPU ms", list, 10.5),
            ("get a cluster of 100 hosts, CPU ms", get, 21.9),
            ("one host's round, 20 clusters of 5, CPU ms", round, 2.0),
            ("the same at the server's pace, CPU ms a host-minute", minute, 3.3),
            ("one cluster of 200 hosts to ready, CPU s", large, 4.68),
            ("a report until GET shows the status, p99 ms", reaction, 50.0),
            ("the same beside a busy cluster of 200, p99 ms", beside, 50.0),
            ("first registration to ready, paced, s", to_ready, 15.0),
        ])
    })
}

/// The same work on both back ends, one after the other.
pub fn postgres(formwork: &Path, _: u8) -> Result<()> {
    let measure = async |name: &str, database: Option<Postgres>| {
        let dir = on_disk()?;
        let site = Site::start_on(database, formwork, dir.path()).await?;
        let clusters = site.ready_clusters(20, 5).await?;
        let round = round_cost(&site, &clusters).await?;
        let minute = paced(&site, &clusters).await?;
        let create = create_cost(&site).await?;
        println!("{name}, CPU ms: {round:.2} a round, {minute:.2} a paced host-minute, {create:.2} a new cluster");
        anyhow::Ok(round)
    };
    let on_sqlite = block_on(measure("SQLite", None))?;
    let on_postgres = block_on(measure("PostgreSQL", Some(Postgres::start()?)))?;
    judge(&[("one host's round on PostgreSQL, as a multiple of SQLite's", on_postgres / on_sqlite, 3.0)])
}

pub fn fleet(formwork: &Path, _: u8) -> Result<()> {
    block_on(async {
        let dir = on_disk()?;
        let site = Site::start(formwork, dir.path()).await?;
        let mut clusters = site.ready_clusters(1000, 1).await?;
        let of_few = paced(&site, &clusters).await?;
        for _ in 1..10 {
            site.rounds(&clusters).await?;
            clusters.extend(site.ready_clusters(1000, 1).await?);
        }
        let (of_many, memory) = (paced(&site, &clusters).await?, site.server.resident_mib()?);
        drop(site);
        let (started, site) = (Instant::now(), Site::start(formwork, dir.path()).await?);
        let restart = started.elapsed().as_secs_f64();
        let ready = each(&clusters, async |cluster| site.is_ready(cluster).await).await?;
        ensure!(ready.iter().all(|&ready| ready), "a cluster is not ready after the restart");
        println!("CPU ms a host-minute: {of_few:.2} among 1,000 clusters, {of_many:.2} among 10,000");
        judge(&[
            ("10,000 single-node clusters, MiB", memory, 1024.0),
            ("the same, polling, cores", of_many * 10_000.0 / 60_000.0, 0.25),
            ("cost of a host among 10,000, as a share of among 1,000", of_many / of_few, 1.25),
            ("restart after kill -9, s", restart, 5.0),
        ])
    })
}

/// An hour's traffic, without the waiting: each minute every host has a round, and a tenth of the clusters are replaced.
pub fn churn(formwork: &Path, _: u8) -> Result<()> {
    block_on(on_new_site(formwork, async |site| {
        let (mut clusters, mut memory) = (site.ready_clusters(100, 3).await?, Vec::new());
        for _ in 0..60 {
            for Cluster { path, infra_env, .. } in clusters.drain(..10) {
                site.call(Method::DELETE, &path).await?;
                site.call(Method::DELETE, &infra_env).await?;
            }
            clusters.extend(site.ready_clusters(10, 3).await?);
            site.rounds(&clusters).await?;
            site.call(Method::GET, "/v2/clusters").await?;
            memory.push(site.server.resident_mib()?);
        }
        println!("MiB after each ten minutes: {:.1?}", memory.iter().skip(9).step_by(10).collect::<Vec<_>>());
        judge(&[("memory after 60 minutes, as a share of after 20", memory[59] / memory[19], 1.1)])
    }))
}

//! A discovery ISO from Formwork beside its base file from nginx, both over loopback to curl, in turn.

use std::{
    fs,
    path::Path,
    process::{Child, Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use formwork_bundle::packages::output_of;
use serde_json::{Value, json};

use super::process::{Server, free_port};
use crate::{
    needs::{self, Need},
    workspace,
};

pub const NEEDS: &[Need] =
    &[needs::XORRISO, needs::BASE_ISO, Need::Unpacked { packages: &["nginx", "curl"], programs: &["nginx", "curl"] }];
/// About the size of Red Hat's images.
const ROOTFS_MIB: &str = "1200";
const DOWNLOADS_PER_RUN: u8 = 5;
const CROWD: usize = 50;

pub fn run(formwork: &Path, runs: u8) -> Result<()> {
    let dir = workspace().join("target/bench-iso");
    let _ = fs::remove_dir_all(&dir);
    fs::create_dir_all(&dir)?;
    let outcome = measure(formwork, runs, &dir);
    fs::remove_dir_all(&dir)?;
    outcome
}

fn measure(formwork: &Path, runs: u8, dir: &Path) -> Result<()> {
    let base = dir.join("base.iso");
    output_of(
        Command::new(workspace().join("tests/images/make-base-iso"))
            .arg(&base)
            .arg(ROOTFS_MIB)
            .env("PATH", needs::path()?),
    )?;
    let size = base.metadata()?.len();
    let (_nginx, their_url) = nginx(dir)?;
    let (server, our_url) = serve(formwork, dir)?;
    output_of(Command::new("sync").arg("--file-system").arg(dir))?;

    let mut speeds = [Vec::new(), Vec::new()];
    // The first round fills the page cache, and does not count.
    for round in 0..=u16::from(runs) * u16::from(DOWNLOADS_PER_RUN) {
        for (url, speeds) in [&their_url, &our_url].into_iter().zip(&mut speeds) {
            let started = Instant::now();
            finish(download(url)?, size)?;
            speeds.extend((round > 0).then(|| size as f64 / started.elapsed().as_secs_f64() / 1e6));
        }
    }
    println!("nginx, in MB/s:    {:.0?}\nformwork, in MB/s: {:.0?}", speeds[0], speeds[1]);
    let [theirs, ours] = speeds.map(|mut speeds| {
        speeds.sort_by(f64::total_cmp);
        speeds[speeds.len() / 2]
    });

    let (before, started) = (server.resident_mib()?, Instant::now());
    let mut crowd = (0..CROWD).map(|_| download(&our_url)).collect::<Result<Vec<_>>>()?;
    let mut peak = before;
    while crowd.iter_mut().any(|curl| matches!(curl.try_wait(), Ok(None))) {
        peak = peak.max(server.resident_mib()?);
        thread::sleep(Duration::from_millis(10));
    }
    let together = (size * CROWD as u64) as f64 / started.elapsed().as_secs_f64() / 1e6;
    crowd.into_iter().try_for_each(|curl| finish(curl, size))?;
    println!("{CROWD} at once: {together:.0} MB/s in all; resident memory {before:.1} MiB before, {peak:.1} at most\n");

    let verdict = |met: bool| if met { "met" } else { "MISSED" };
    let (ratio, added) = (ours / theirs, peak - before);
    println!("median speed, as a share of nginx's  {ratio:>6.2}  (at least 0.8: {})", verdict(ratio >= 0.8));
    println!("MiB added by {CROWD} downloads at once    {added:>6.1}  (under 50: {})", verdict(added < 50.0));
    ensure!(ratio >= 0.8 && added < 50.0, "a target was missed");
    Ok(())
}

/// Set up as Debian ships it, `sendfile` included.
fn nginx(dir: &Path) -> Result<(Server, String)> {
    let port = free_port()?;
    let scratch =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;")).concat();
    let http =
        format!("sendfile on; tcp_nopush on; access_log off; {scratch} server {{ listen 127.0.0.1:{port}; root .; }}");
    fs::write(
        dir.join("nginx.conf"),
        format!("daemon off; master_process off; pid nginx.pid; events {{}} http {{ {http} }}"),
    )?;
    let mut nginx = Command::new(needs::bin().join("nginx"));
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(dir);
    Ok((Server::start(&mut nginx, port)?, format!("http://127.0.0.1:{port}/base.iso")))
}

/// The URL of a full ISO with an Ignition config and a kernel argument in it.
fn serve(formwork: &Path, dir: &Path) -> Result<(Server, String)> {
    let port = free_port()?;
    let url = format!("http://127.0.0.1:{port}");
    let images = json!([{"openshift_version": "4.20", "cpu_architecture": "x86_64", "version": "1", "url": "http://127.0.0.1:1/"}]);
    let mut serve = Command::new(formwork);
    serve
        .args(["serve", "--auth", "none", "--listen", &format!("127.0.0.1:{port}"), "--data-dir"])
        .arg(dir.join("data"));
    let server = Server::start(serve.env_clear().env("OS_IMAGES", images.to_string()).stderr(Stdio::null()), port)?;
    output_of(
        Command::new(formwork).args(["image", "add", "4.20", "--url", &url, "--from-file"]).arg(dir.join("base.iso")),
    )?;
    let infra_env = json!({
        "name": "bench",
        "pull_secret": r#"{"auths": {"quay.io": {"auth": "dXNlcjpwYXNz"}}}"#,
        "kernel_arguments": [{"operation": "append", "value": "console=ttyS0"}],
    });
    let created = output_of(curl(&format!("{url}/v2/infra-envs")).args(["--json", &infra_env.to_string()]))?;
    let download = serde_json::from_str::<Value>(&created)?["download_url"].as_str().map(str::to_owned);
    Ok((server, download.context("the infra-env has no download_url")?))
}

fn curl(url: &str) -> Command {
    let mut curl = Command::new(needs::bin().join("curl"));
    curl.args(["--silent", "--show-error", "--fail", "--noproxy", "*", url]);
    curl
}

fn download(url: &str) -> Result<Child> {
    Ok(curl(url).args(["--output", "/dev/null", "--write-out", "%{size_download}"]).stdout(Stdio::piped()).spawn()?)
}

fn finish(curl: Child, size: u64) -> Result<()> {
    let received = String::from_utf8(curl.wait_with_output()?.stdout)?;
    ensure!(received == size.to_string(), "a download brought {received} bytes of {size}");
    Ok(())
}

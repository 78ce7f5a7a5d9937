//! `cargo xtask demo`.

use std::{
    os::unix::process::CommandExt,
    path::Path,
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use formwork_bundle::packages::output_of;
use formwork_lab::{Lab, OUTSIDE};

use crate::{build_formwork, needs, workspace};

pub fn run() -> Result<()> {
    let formwork = build_formwork("dev")?;
    // Its messages name it as it was called, and this way they can be pasted.
    let formwork = formwork.strip_prefix(workspace()).unwrap_or(&formwork);
    if let Some(obstacle) = formwork_lab::obstacle() {
        eprintln!("No cluster will be installed here: {obstacle}. Starting the server alone; Ctrl-C ends it.");
        return Err(Command::new(formwork).arg("serve").exec()).context("cannot run formwork");
    }
    needs::LAB.meet()?;
    crate::run(Command::new(formwork).args(["lab", "up", "--control-planes", "3", "--workers", "1"]))?;
    if let Some(obstacle) = needs::POD_IMAGE.obstacle() {
        println!("\nNo application is started: {obstacle}.");
        return Ok(());
    }
    let dir = std::env::var("FORMWORK_LAB_DIR").unwrap_or(formwork_lab::DEFAULT_DIR.into());
    let (address, page) = start_application(&Lab::open(Path::new(&dir))?)?;
    println!("\nThe application of xtask/hello.yaml is at http://{address}, and says: {page}");
    println!("  {} lab exec outside -- curl http://{address}", formwork.display());
    Ok(())
}

/// Gives its address, and its page as the lab's LAN gets it.
pub fn start_application(lab: &Lab) -> Result<(String, String)> {
    needs::POD_IMAGE.meet()?;
    let busybox = needs::bin().with_file_name("busybox");
    let kubectl =
        |words: &str| output_of(lab.command(OUTSIDE, "kubectl").current_dir(workspace()).args(words.split(' ')));
    output_of(
        lab.command(OUTSIDE, "formwork").args(["cluster", "load-image", "lab"]).arg(busybox.with_extension("tar")),
    )?;
    kubectl("apply --filename xtask/hello.yaml")?;
    kubectl("rollout status deployment hello --timeout=300s")?;
    let field = "jsonpath={.status.loadBalancer.ingress[0].ip}";
    kubectl(&format!("wait service hello --timeout=300s --for={field}"))?;
    let address = kubectl(&format!("get service hello --output={field}"))?;
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        let mut fetch = lab.command(OUTSIDE, "timeout");
        match output_of(fetch.arg("2").arg(&busybox).args(["wget", "-Y", "off", "-qO-", &format!("http://{address}")]))
        {
            Err(_) if Instant::now() < deadline => thread::sleep(Duration::from_millis(200)),
            page => return Ok((address, page.context("the application does not answer")?.trim().into())),
        }
    }
}

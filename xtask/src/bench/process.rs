//! A server under measurement, and its figures beside their targets.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    process::{Child, Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, ensure};

/// A server that ends with the benchmark.
pub struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

pub fn free_port() -> Result<u16> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?.port())
}

impl Server {
    pub fn start(command: &mut Command, port: u16) -> Result<Self> {
        let mut server = Self(command.stdout(Stdio::null()).spawn()?);
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            ensure!(server.0.try_wait()?.is_none(), "{command:?} ended");
            thread::sleep(Duration::from_millis(5));
        }
        Ok(server)
    }

    pub fn resident_mib(&self) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let kib = status
            .lines()
            .find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")?.parse::<f64>().ok());
        Ok(kib.context("no VmRSS")? / 1024.0)
    }

    /// User and system time of all its threads and of its children, living or ended.
    pub fn cpu_ms(&self) -> Result<f64> {
        let id = self.0.id().to_string();
        let children = fs::read_to_string(format!("/proc/{id}/task/{id}/children"))?;
        // A child that ends meanwhile is counted with its parent, which is therefore read last.
        let of_children: f64 = children.split_whitespace().filter_map(|child| cpu_ms_of(child).ok()).sum();
        Ok(of_children + cpu_ms_of(&id)?)
    }
}

fn cpu_ms_of(process: &str) -> Result<f64> {
    cpu_ms_in(&fs::read_to_string(format!("/proc/{process}/stat"))?)
}

/// Of a process and the children that it has waited for, from its `stat`. Linux counts in hundredths of a second.
pub fn cpu_ms_in(stat: &str) -> Result<f64> {
    let times = stat.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(4);
    Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? * 10.0)
}

/// Prints each figure beside the most that it may be, and fails if any is more.
pub fn judge(targets: &[(&str, f64, f64)]) -> Result<()> {
    for (what, figure, limit) in targets {
        println!("{what:<58} {figure:>8.2}  (at most {limit}: {})", if figure <= limit { "met" } else { "MISSED" });
    }
    ensure!(targets.iter().all(|(_, figure, limit)| figure <= limit), "a target was missed");
    Ok(())
}

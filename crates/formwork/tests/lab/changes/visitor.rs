//! A client that keeps asking the workload for its page, through the ingress VIP.

use std::{
    io::{self, Read, Write},
    net::{SocketAddr, TcpStream},
    sync::mpsc::{self, RecvTimeoutError},
    thread,
    time::Duration,
};

use crate::rig::{Rig, eventually};

const PACE: Duration = Duration::from_millis(50);
const PATIENCE: Duration = Duration::from_secs(15);

fn visit(address: SocketAddr) -> io::Result<()> {
    let mut stream = TcpStream::connect_timeout(&address, PATIENCE)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
    let mut answer = String::new();
    stream.read_to_string(&mut answer)?;
    if answer.contains("\r\n\r\nweb-") { Ok(()) } else { Err(io::Error::other(answer)) }
}

pub fn is_served_at(rig: &Rig, vip: std::net::IpAddr) {
    let visit_from_lan = || rig.open().on_lan(|| Ok(visit(SocketAddr::new(vip, 30080))?));
    eventually(&format!("a pod answers on {vip}"), || visit_from_lan().map_err(|error| error.to_string()));
}

/// Visits for as long as `test` runs.
pub fn failing_no_request(rig: &Rig, test: impl FnOnce()) {
    let lab = rig.open();
    let vip = lab.family().ingress_vips()[0];
    is_served_at(rig, vip);
    let (running, ended) = mpsc::channel::<()>();
    let keep_visiting = move || {
        let mut visits = 0;
        let mut failures = Vec::new();
        while ended.recv_timeout(PACE) == Err(RecvTimeoutError::Timeout) {
            visits += 1;
            if let Err(error) = visit(SocketAddr::new(vip, 30080)) {
                failures.push(format!("{}: {error}", jiff::Timestamp::now()));
            }
        }
        (visits, failures)
    };
    let visitor = lab.on_lan(|| Ok(thread::spawn(keep_visiting))).unwrap();
    test();
    drop(running);
    let (visits, failures) = visitor.join().unwrap();
    eprintln!("{} of {visits} visits failed", failures.len());
    assert!(visits > 0 && failures.is_empty(), "{failures:#?}");
}

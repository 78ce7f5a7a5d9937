//! Proves that VRRP passes between two nodes, which no election does while neither of them holds a VIP.
//!
//! A request is four bytes of IP protocol 112 that no VRRP router takes, and the peer's agent answers with the like.

use std::{
    collections::HashMap,
    io::{self, ErrorKind},
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use formwork_api::node::vitals::Failure;
use parking_lot::Mutex;
use socket2::{Protocol, Socket};
use tokio::{
    io::unix::AsyncFd,
    sync::Notify,
    time::{sleep, timeout},
};

use crate::{
    net::{self, knock},
    node::{CurrentNode, Node},
};

const MARK: u16 = 64_790;
const REQUEST: u16 = 1;
const REPLY: u16 = 2;
/// A reply counts for this long, so a peer whose agent is kept waiting for a CPU does not read as a firewall.
const MEMORY: Duration = Duration::from_millis(2500);

#[derive(Default)]
pub struct Echoes {
    socket: Mutex<Option<Arc<AsyncFd<Socket>>>>,
    replied_at: Mutex<HashMap<IpAddr, Instant>>,
    replies: Notify,
}

fn send(socket: &AsyncFd<Socket>, to: IpAddr, kind: u16) -> io::Result<usize> {
    socket.get_ref().send_to(&[MARK.to_be_bytes(), kind.to_be_bytes()].concat(), &SocketAddr::new(to, 0).into())
}

fn open(own: IpAddr) -> io::Result<AsyncFd<Socket>> {
    let socket = net::raw_socket(own.is_ipv4(), Protocol::from(i32::from(knock::VRRP)))?;
    socket.attach_filter(&knock::only_with(own, 0, MARK..MARK + 1))?;
    socket.bind(&SocketAddr::new(own, 0).into())?;
    net::watched(socket)
}

impl Echoes {
    /// Never returns.
    pub async fn answer(&self, current: CurrentNode) {
        loop {
            // The host may not have its address yet.
            if let Ok(socket) = open(current.peek().me.address).map(Arc::new) {
                *self.socket.lock() = Some(socket.clone());
                while let Ok(mut ready) = socket.readable().await {
                    ready.clear_ready();
                    self.take_packets(&socket, &current.peek());
                }
            }
            sleep(Duration::from_secs(1)).await;
        }
    }

    fn take_packets(&self, socket: &AsyncFd<Socket>, node: &Node) {
        net::drain(socket.get_ref(), |packet, from| {
            let members = &node.spec.cluster.members;
            let Some(from) = from.filter(|from| members.iter().any(|member| member.address == *from)) else { return };
            if packet.get(2..4) == Some(&REQUEST.to_be_bytes()) {
                let _ = send(socket, from, REPLY);
            } else {
                self.replied_at.lock().insert(from, Instant::now());
                self.replies.notify_one();
            }
        });
    }

    /// What fails, for each of `peers`.
    pub async fn ask(&self, peers: &[IpAddr], patience: Duration) -> Vec<Option<Failure>> {
        let Some(socket) = self.socket.lock().clone() else { return vec![None; peers.len()] };
        self.replied_at.lock().retain(|_, at| at.elapsed() < MEMORY);
        let is_forbidden = |&peer: &IpAddr| {
            send(&socket, peer, REQUEST).is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
        };
        let forbidden: Vec<bool> = peers.iter().map(is_forbidden).collect();
        let has_replied = |peer: &IpAddr| self.replied_at.lock().contains_key(peer);
        let all_replies = async {
            while !peers.iter().all(has_replied) {
                self.replies.notified().await;
            }
        };
        let _ = timeout(patience, all_replies).await;
        let failure = |(peer, is_forbidden): (&IpAddr, bool)| match is_forbidden {
            true => Some(Failure::Forbidden),
            false => (!has_replied(peer)).then_some(Failure::Unanswered),
        };
        peers.iter().zip(forbidden).map(failure).collect()
    }
}

//! The kernel's networking: netlink, and the raw sockets that probes and VIPs use.

pub mod echo;
pub mod knock;
pub mod neighbour;
pub mod netlink;

use std::{
    fmt,
    fs::File,
    io,
    net::{IpAddr, SocketAddr, UdpSocket},
    os::fd::{AsFd, AsRawFd},
    sync::Arc,
    time::Instant,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::RecvFlags,
    thread::{LinkNameSpaceType, UnshareFlags},
};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::{
    io::{Interest, unix::AsyncFd},
    sync::oneshot,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Mac(pub [u8; 6]);

impl Mac {
    pub fn from_slice(bytes: &[u8]) -> Option<Self> {
        bytes.try_into().ok().map(Self)
    }
}

impl fmt::Display for Mac {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

/// The Internet checksum (RFC 1071). It is zero over bytes that hold their own.
pub fn checksum(bytes: &[u8]) -> u16 {
    let word = |pair: &[u8]| u64::from(pair[0]) << 8 | u64::from(pair.get(1).copied().unwrap_or(0));
    let mut sum: u64 = bytes.chunks(2).map(word).sum();
    while sum > 0xffff {
        sum = (sum & 0xffff) + (sum >> 16);
    }
    !(sum as u16)
}

pub fn octets(address: IpAddr) -> Vec<u8> {
    match address {
        IpAddr::V4(address) => address.octets().into(),
        IpAddr::V6(address) => address.octets().into(),
    }
}

/// The address that the kernel would send from. Nothing is sent.
pub fn source_for(target: IpAddr) -> Option<IpAddr> {
    let socket = UdpSocket::bind(if target.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" }).ok()?;
    socket.connect((target, 9)).ok()?;
    Some(socket.local_addr().ok()?.ip())
}

pub fn raw_socket(ipv4: bool, protocol: Protocol) -> io::Result<Socket> {
    let socket = Socket::new(if ipv4 { Domain::IPV4 } else { Domain::IPV6 }, Type::RAW, Some(protocol))?;
    socket.set_nonblocking(true)?;
    make_room(&socket);
    Ok(socket)
}

/// Sends and receives whole Ethernet frames of one type on one link, past the host's IP firewall.
pub fn frame_socket(link: u32, ethertype: u16) -> io::Result<Socket> {
    let socket = Socket::new(Domain::PACKET, Type::RAW, None)?;
    socket.set_nonblocking(true)?;
    make_room(&socket);
    let address = libc::sockaddr_ll {
        sll_family: libc::AF_PACKET as u16,
        sll_protocol: ethertype.to_be(),
        sll_ifindex: link as i32,
        sll_hatype: 0,
        sll_pkttype: 0,
        sll_halen: 0,
        sll_addr: [0; 8],
    };
    let size = size_of_val(&address) as libc::socklen_t;
    // SAFETY: the pointer is to a `sockaddr_ll` of that size, which is the address type of a packet socket.
    let status = unsafe { libc::bind(socket.as_raw_fd(), (&raw const address).cast(), size) };
    if status == 0 { Ok(socket) } else { Err(io::Error::last_os_error()) }
}

/// Has the async runtime tell when the socket can be read.
pub fn watched(socket: Socket) -> io::Result<AsyncFd<Socket>> {
    // SAFETY: a `Socket` owns one descriptor for all its life, and this one is never swapped for another.
    unsafe { AsyncFd::register_with_interest(socket, Interest::READABLE) }.map_err(io::Error::from)
}

/// Runs work that blocks inside a network namespace. It gets a thread of its own, which ends, so that no other work ever
/// runs there.
pub async fn in_namespace<T: Send + 'static>(
    namespace: Arc<File>,
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    on_own_thread(move || {
        rustix::thread::move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
        work()
    })
    .await
}

/// A new network namespace, which lasts for as long as the file or one of its sockets is open.
pub async fn new_namespace() -> anyhow::Result<Arc<File>> {
    on_own_thread(|| {
        // SAFETY: only the network namespace is unshared; the file descriptor table stays common to all threads.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
        Ok(Arc::new(File::open("/proc/thread-self/ns/net")?))
    })
    .await
}

async fn on_own_thread<T: Send + 'static>(
    work: impl FnOnce() -> anyhow::Result<T> + Send + 'static,
) -> anyhow::Result<T> {
    let (sender, outcome) = oneshot::channel();
    std::thread::Builder::new().spawn(move || drop(sender.send(work())))?;
    outcome.await?
}

/// Lets answers queue up while the process waits for a CPU. Without the right to do so, the default has to do.
fn make_room(socket: &Socket) {
    let _ = rustix::net::sockopt::set_socket_recv_buffer_size_force(socket, 4 << 20);
}

/// Sets an option that neither socket2 nor rustix knows.
fn set_option<T: Copy>(socket: &Socket, level: libc::c_int, name: libc::c_int, value: T) -> io::Result<()> {
    let size = size_of::<T>() as libc::socklen_t;
    // SAFETY: the pointer is to `size` readable bytes, which the kernel copies before it returns.
    let status = unsafe { libc::setsockopt(socket.as_raw_fd(), level, name, (&raw const value).cast(), size) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// Hands every waiting packet to `take`, with its sender and without its IP header. Long packets are cut short.
pub fn drain(socket: impl AsFd, mut take: impl FnMut(&[u8], Option<IpAddr>)) {
    let mut buffer = [0; 256];
    while let Ok((length, _, from)) = rustix::net::recvfrom(&socket, &mut buffer, RecvFlags::DONTWAIT) {
        let from = from.and_then(|from| SocketAddr::try_from(from).ok()).map(|from| from.ip());
        let header = if from.is_some_and(|from| from.is_ipv4()) { usize::from(buffer[0] & 0xf) * 4 } else { 0 };
        take(buffer.get(header..length).unwrap_or_default(), from);
    }
}

/// Waits for a packet, and tells whether there is time left to wait for more.
///
/// Callers drain the socket after the last wait too. An answer that arrived in time then counts however late the
/// process got to run, so a busy CPU does not read as loss.
pub fn wait(socket: &Socket, deadline: Instant) -> bool {
    if let Ok(left) = Timespec::try_from(deadline.saturating_duration_since(Instant::now())) {
        let _ = poll(&mut [PollFd::new(socket, PollFlags::IN)], Some(&left));
    }
    Instant::now() < deadline
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn checksum_of_the_example_in_rfc_1071() {
        assert_eq!(checksum(&[0x00, 0x01, 0xf2, 0x03, 0xf4, 0xf5, 0xf6, 0xf7]), !0xddf2);
    }

    proptest! {
        #[test]
        fn bytes_with_their_checksum_sum_to_zero(bytes: Vec<u8>) {
            prop_assert_eq!(checksum(&[&checksum(&bytes).to_be_bytes(), &bytes[..]].concat()), 0);
        }
    }
}

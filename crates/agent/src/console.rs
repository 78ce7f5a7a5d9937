//! Passes connections to the `console` VIP on to the Formwork server, unread: TLS ends there.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use anyhow::Result;
use socket2::{Domain, Socket, Type};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};

use crate::{Complaint, server::Server};

/// The same as a server's own.
pub const PORT: u16 = 8090;
const MOST_CONNECTIONS: usize = 256;

/// A connection to the server, unless the way there leads back to one of the console's `own` addresses.
pub async fn connect(server: &Server, own: &[IpAddr]) -> Option<TcpStream> {
    let place = tokio::net::lookup_host(server.authority()?).await.ok()?.filter(|found| !own.contains(&found.ip()));
    timeout(Duration::from_secs(2), TcpStream::connect(&place.collect::<Vec<_>>()[..])).await.ok()?.ok()
}

/// Listens whether or not this node holds the address.
pub async fn forward(server: Arc<Server>, address: IpAddr, own: Arc<[IpAddr]>) {
    let mut complaint = Complaint::default();
    loop {
        complaint.note("forward the console VIP", accept(&server, address, &own).await);
        sleep(Duration::from_secs(1)).await;
    }
}

async fn accept(server: &Arc<Server>, address: IpAddr, own: &Arc<[IpAddr]>) -> Result<()> {
    let address = SocketAddr::new(address, PORT);
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv4() { socket.set_freebind_v4(true) } else { socket.set_freebind_v6(true) }?;
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(128)?;
    let listener = TcpListener::from_std(socket.into())?;
    let room = Arc::new(Semaphore::new(MOST_CONNECTIONS));
    loop {
        let place = room.clone().acquire_owned().await?;
        let (mut client, _) = listener.accept().await?;
        let server = server.clone();
        let own = own.clone();
        // On a task of its own, so that it outlasts a change of the VIPs, which the request that it carries may cause.
        tokio::spawn(async move {
            if let Some(mut upstream) = connect(&server, &own).await {
                let _ = (client.set_nodelay(true), upstream.set_nodelay(true));
                let _ = tokio::io::copy_bidirectional(&mut client, &mut upstream).await;
            }
            drop(place);
        });
    }
}

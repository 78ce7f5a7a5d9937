//! `formwork lab console`: lets this machine's browser reach the lab's server, whose LAN has no link to it.

use std::net::{Ipv4Addr, TcpListener};

use anyhow::{Context, Result};
use formwork_client::local;
use formwork_lab::Lab;
use tokio::{io::copy_bidirectional, net::TcpStream};

use crate::{connection::block_on, output::say};

pub fn run(lab: &Lab, port: u16) -> Result<()> {
    let server =
        local::find(&lab.data_dir()).context("the lab's server has not run yet: start it with `formwork lab up`")?;
    let (scheme, address) = server.url.split_once("://").context("the lab's server has no address")?;
    // A socket stays in the network that it was made in, so this one is made before the LAN is entered.
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let listener = listener.with_context(|| format!("cannot listen on port {port}: choose another with --port"))?;
    listener.set_nonblocking(true)?;
    say(format!(
        "The console is at {scheme}://localhost:{}/ until you press Ctrl-C.\n\
         Accept the certificate of the lab's own CA, and sign in with the token in {}.",
        listener.local_addr()?.port(),
        lab.data_dir().join(local::TOKEN_FILE).display()
    ));
    lab.on_lan(|| {
        block_on(async {
            let listener = tokio::net::TcpListener::from_std(listener)?;
            loop {
                let (mut browser, _) = listener.accept().await?;
                let address = address.to_owned();
                tokio::spawn(
                    async move { copy_bidirectional(&mut browser, &mut TcpStream::connect(address).await?).await },
                );
            }
        })
    })
}

//! A loopback proxy that adds 1 ms to each round trip, and doesn't limit the bandwidth.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use url::Url;

/// It has threads of its own, because Tokio's timers are too coarse for this.
const EACH_WAY: Duration = Duration::from_micros(500);

/// Returns the URL through a proxy that lasts as long as the process.
pub fn delayed(url: &str) -> Result<String> {
    let (mut url, listener) = (Url::parse(url)?, TcpListener::bind("127.0.0.1:0")?);
    let port = url.port().context("the server's URL has no port")?;
    url.set_port(Some(listener.local_addr()?.port())).ok().context("the URL takes no port")?;
    spawn(move || -> io::Result<()> {
        for client in listener.incoming() {
            let (client, server) = (client?, TcpStream::connect(("127.0.0.1", port))?);
            relay(client.try_clone()?, server.try_clone()?)?;
            relay(server, client)?;
        }
        Ok(())
    });
    Ok(url.into())
}

fn relay(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    to.set_nodelay(true)?;
    let (sender, underway) = mpsc::channel();
    spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && sender.send((Instant::now() + EACH_WAY, buffer[..length].to_vec())).is_ok()
        {}
    });
    spawn(move || {
        for (due, bytes) in underway {
            sleep(due.saturating_duration_since(Instant::now()));
            to.write_all(&bytes)?;
        }
        to.shutdown(Shutdown::Both)
    });
    Ok(())
}

//! A link to a server on loopback, which can be slow, or be moved to another server.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{OwnedReadHalf, OwnedWriteHalf};
use tokio::net::{TcpListener, TcpStream};

/// A port that forwards to `port`, at this speed for each connection and direction.
pub async fn throttled(port: u16, bytes_per_second: f64) -> u16 {
    open(Arc::new(port.into()), bytes_per_second).await
}

/// A port whose new connections go to the port in `target`, as those to a name in the DNS do.
pub async fn movable(target: Arc<AtomicU16>) -> u16 {
    open(target, f64::INFINITY).await
}

async fn open(target: Arc<AtomicU16>, bytes_per_second: f64) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("a port is free");
    let own_port = listener.local_addr().expect("it is bound").port();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let port = target.load(Ordering::Relaxed);
            let Ok(server) = TcpStream::connect(("127.0.0.1", port)).await else { continue };
            let (client, server) = (client.into_split(), server.into_split());
            tokio::spawn(forward(client.0, server.1, bytes_per_second));
            tokio::spawn(forward(server.0, client.1, bytes_per_second));
        }
    });
    own_port
}

async fn forward(
    mut from: OwnedReadHalf,
    mut to: OwnedWriteHalf,
    bytes_per_second: f64,
) -> io::Result<()> {
    let mut buffer = vec![0; 32 << 10];
    while let length @ 1.. = from.read(&mut buffer).await? {
        tokio::time::sleep(Duration::from_secs_f64(length as f64 / bytes_per_second)).await;
        to.write_all(&buffer[..length]).await?;
    }
    Ok(())
}

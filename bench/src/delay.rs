//! A proxy that puts a loopback server about a millisecond away.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

const ONE_WAY: Duration = Duration::from_micros(500);

/// Returns the proxy's port.
pub fn proxy(server_port: u16) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").expect("a port is free");
    let port = listener.local_addr().expect("it is bound").port();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(("127.0.0.1", server_port)) else { return };
            forward(&client, &server);
            forward(&server, &client);
        }
    });
    port
}

fn forward(from: &TcpStream, to: &TcpStream) {
    let [mut from, mut to] =
        [from, to].map(|socket| socket.try_clone().expect("a socket can be cloned"));
    to.set_nodelay(true).expect("it is a TCP socket");
    let (send, queue) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        let mut buffer = vec![0; 1 << 18];
        while let Ok(read @ 1..) = from.read(&mut buffer) {
            let _ = send.send((Instant::now() + ONE_WAY, buffer[..read].to_vec()));
        }
    });
    thread::spawn(move || {
        for (due, bytes) in queue {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&bytes);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}

//! Opens a connection to one server.
//!
//! The `redis` crate's own TLS would install a process-wide rustls provider, after which the
//! application could not install its own. So the stream is made here.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::error::Error;
use super::tls;
use super::url::{Address, Login, Target, Tls};
use crate::store::StoreError;

const CONNECT_TIME: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    pub(super) client: MultiplexedConnection,
    pub(super) peer: SocketAddr,
    /// Left alone, the task would wait for ever for the replies of a server that hangs.
    _driver: AbortOnDropHandle<()>,
}

pub(super) struct Connector(Option<Secure>);

struct Secure {
    options: Tls,
    hosts: Vec<Address>,
    server_name: Option<ServerName<'static>>,
    /// And when its files were read.
    config: Mutex<(Arc<ClientConfig>, Instant)>,
}

impl Secure {
    /// After a refusal, since the certificates may have been renewed.
    fn read_again(&self) {
        let mut config = self.config.lock();
        if config.1.elapsed() >= CONNECT_TIME {
            let read = tls::config(&self.options, &self.hosts);
            *config = (read.map_or(config.0.clone(), Arc::new), Instant::now());
        }
    }
}

impl Connector {
    pub(super) fn new(target: &Target) -> Result<Self, StoreError> {
        let Some(options) = target.tls.clone() else { return Ok(Self(None)) };
        let config = tls::config(&options, &target.hosts);
        let config = config.map_err(|fault| StoreError::Config(fault.into()))?;
        let server_name = options.server_name.clone().map(ServerName::try_from).transpose();
        let server_name = server_name
            .map_err(|_| StoreError::Config("the URL's server_name is no host's name".into()))?;
        let (hosts, config) =
            (target.hosts.clone(), Mutex::new((Arc::new(config), Instant::now())));
        Ok(Self(Some(Secure { options, hosts, server_name, config })))
    }

    pub(super) async fn connect(
        &self,
        (host, port): &Address,
        login: &Login,
    ) -> Result<Connection, Error> {
        let connecting = async {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            let peer = stream.peer_addr()?;
            let Some(secure) = &self.0 else { return log_in(stream, peer, login).await };
            let name = secure.server_name.clone().map_or_else(|| host.clone().try_into(), Ok);
            let tls = TlsConnector::from(secure.config.lock().0.clone());
            log_in(tls.connect(name.map_err(io::Error::other)?, stream).await?, peer, login).await
        };
        let connected =
            tokio::time::timeout(CONNECT_TIME, connecting).await.map_err(io::Error::from)?;
        if let (Err(Error::Tls(..)), Some(secure)) = (&connected, &self.0) {
            secure.read_again();
        }
        connected
    }
}

async fn log_in(
    mut stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: SocketAddr,
    login: &Login,
) -> Result<Connection, Error> {
    greet(&mut stream).await?;
    let mut settings = RedisConnectionInfo::default().set_db(login.db).set_skip_set_lib_name();
    if let Some(username) = &login.username {
        settings = settings.set_username(username).set_password("");
    }
    if let Some(password) = &login.password {
        settings = settings.set_password(password);
    }
    // Each store call has one deadline around it, which also covers reconnecting.
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let (client, driver) =
        MultiplexedConnection::new_with_config(&settings, stream, config).await?;
    Ok(Connection { client, peer, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
}

/// One exchange before the `redis` crate takes over. It would report a refused client certificate,
/// or a server of another kind, as a broken connection, and so as an outage.
async fn greet(stream: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Result<(), Error> {
    // If the server has hung up, the read says why.
    let _ = stream.write_all(b"*1\r\n$4\r\nPING\r\n").await;
    let _ = stream.flush().await;
    let mut line = Vec::new();
    while !line.ends_with(b"\n") && line.len() < 4096 {
        if stream.read_buf(&mut line).await? == 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        if !matches!(line[0], b'+' | b'-') {
            return Err(Error::Unfit("the server does not answer as Redis does"));
        }
    }
    Ok(())
}

//! Opens a connection to one server.
//!
//! The `redis` crate's own TLS would install a process-wide rustls provider, after which the
//! application could not install its own. So the stream is made here.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, RedisConnectionInfo, RedisError};
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_util::task::AbortOnDropHandle;

use super::url::{Address, Login, Target};
use crate::store::StoreError;

const CONNECT_TIME: Duration = Duration::from_secs(2);

pub(super) struct Connection {
    pub(super) client: MultiplexedConnection,
    /// Left alone, the task would wait for ever for the replies of a server that hangs.
    _driver: AbortOnDropHandle<()>,
}

pub(super) struct Connector(Option<TlsConnector>);

impl Connector {
    pub(super) fn new(target: &Target) -> Result<Self, StoreError> {
        if !target.tls {
            return Ok(Self(None));
        }
        let roots =
            roots(target.ca_path.as_deref()).map_err(|fault| StoreError::Config(fault.into()))?;
        let provider = CryptoProvider::get_default().cloned();
        let provider = provider.unwrap_or_else(|| Arc::new(aws_lc_rs::default_provider()));
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| StoreError::Config(format!("the rustls provider: {error}").into()))?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(Self(Some(Arc::new(config).into())))
    }

    pub(super) async fn connect(
        &self,
        (host, port): &Address,
        login: &Login,
    ) -> Result<Connection, RedisError> {
        let connecting = async {
            let stream = TcpStream::connect((host.as_str(), *port)).await?;
            stream.set_nodelay(true)?;
            let Some(tls) = &self.0 else { return log_in(stream, login).await };
            let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
            log_in(tls.connect(name, stream).await?, login).await
        };
        tokio::time::timeout(CONNECT_TIME, connecting).await.map_err(io::Error::from)?
    }
}

/// The certificates in the file at `ca_path`, or else the system's.
fn roots(ca_path: Option<&str>) -> Result<RootCertStore, String> {
    let certificates = match ca_path {
        Some(path) => CertificateDer::pem_file_iter(path)
            .and_then(Iterator::collect)
            .map_err(|error| format!("the CA file {path}: {error}"))?,
        None => rustls_native_certs::load_native_certs().certs,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    match ca_path {
        _ if !roots.is_empty() => Ok(roots),
        Some(path) => Err(format!("the CA file {path} holds no PEM certificate")),
        None => Err("this system has no CA certificates: install them, or add ?ca=PATH".into()),
    }
}

async fn log_in(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    login: &Login,
) -> Result<Connection, RedisError> {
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
    Ok(Connection { client, _driver: AbortOnDropHandle::new(tokio::spawn(driver)) })
}

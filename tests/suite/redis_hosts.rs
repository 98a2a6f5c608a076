//! What hosted Redis asks of a client: TLS in its variants, logins, and fewer commands.

use hooklatch::{RedisStore, StoreError};
use hooklatch_testkit::idle;
use hooklatch_tests::eventually;
use hooklatch_tests::load::fanvue;
use hooklatch_tests::redis::{Server, free_port};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};

use crate::redis::refusal;
use crate::rig::*;

/// PEM files: two authorities, and for each name a certificate from the first, with its key.
struct Files(tempfile::TempDir);

impl Files {
    fn new(names: &[&str]) -> Self {
        let files = Self(tempfile::tempdir().unwrap());
        let write = |name: String, pem: String| std::fs::write(files.path(&name), pem).unwrap();
        let [ours, _] = ["ca", "other"].map(|name| {
            let mut params = CertificateParams::default();
            params.distinguished_name.push(rcgen::DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            let key = KeyPair::generate().unwrap();
            write(format!("{name}.key"), key.serialize_pem());
            let issuer = CertifiedIssuer::self_signed(params, key).unwrap();
            write(format!("{name}.crt"), issuer.pem());
            issuer
        });
        for name in names {
            let key = KeyPair::generate().unwrap();
            let params = CertificateParams::new([name.to_string()]).unwrap();
            write(format!("{name}.crt"), params.signed_by(&key, &ours).unwrap().pem());
            write(format!("{name}.key"), key.serialize_pem());
        }
        files
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).display().to_string()
    }

    /// A server that shows the certificate `name`, and its TLS port.
    async fn serve(&self, name: &str, settings: &str) -> (Server, u16) {
        let (port, own, ca) = (free_port(), self.path(name), self.path("ca.crt"));
        let tls = format!(
            "tls-port {port}\ntls-cert-file {own}.crt\ntls-key-file {own}.key\ntls-ca-cert-file {ca}"
        );
        (Server::start(&format!("{tls}\n{settings}")).await, port)
    }
}

async fn check_works(url: &str, number: u64) {
    let store =
        RedisStore::connect(url, "test").await.unwrap_or_else(|error| panic!("{url}: {error}"));
    assert!(!format!("{store:?}").contains("hush"));
    let rig = Rig::on(store, |layer| layer, succeed);
    assert_eq!(
        (&*rig.send(number).await, idle(&rig.inbox).await.done),
        ("200 accepted", number + 1)
    );
    rig.worker.shutdown().await.unwrap();
}

/// Such a mistake must stop a start with a spool too.
async fn check_is_misconfigured(url: &str, cause: &str) {
    let error = RedisStore::connect(url, "test").await.unwrap_err();
    let is_named = matches!(&error, StoreError::Config(words) if words.contains(cause));
    assert!(is_named && !format!("{error:?}").contains("hush"), "{url}: {error}");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_private_ca_with_a_password_and_an_acl_user() {
    let files = Files::new(&["127.0.0.1"]);
    let users = "tls-auth-clients no\nrequirepass \"hush/@#?\"
        user app on >hush ~hooklatch:* +@all -@admin\nuser narrow on >hush ~hooklatch:* +@all -zadd";
    let (_server, port) = files.serve("127.0.0.1", users).await;
    let url = |login, ca| format!("rediss://{login}127.0.0.1:{port}/3?ca={}\n", files.path(ca));

    for (number, login) in (0..).zip([":hush/@#?@", ":hush%2F%40%23%3F@", "app:hush@"]) {
        check_works(&url(login, "ca.crt"), number).await;
    }
    for (login, ca, cause) in [
        (":hushed@", "ca.crt", "password"),
        ("", "ca.crt", "password"),
        ("narrow:hush@", "ca.crt", "ZADD"),
        ("app:hush@", "other.crt", "?ca=PATH"),
        ("app:hush@", "ca.key", "no PEM"),
    ] {
        check_is_misconfigured(&url(login, ca), cause).await;
    }

    // No other test installs a provider, so this one can see both orders.
    hooklatch_testkit::Target::url(&fanvue(), "http://127.0.0.1/").unwrap();
    let own = rustls::crypto::aws_lc_rs::default_provider();
    assert!(own.install_default().is_ok(), "the choice of a provider is left to the application");
    check_works(&url("app:hush@", "ca.crt"), 3).await;
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_servers_own_certificate_is_trusted_without_an_issuer_or_a_name() {
    let files = Files::new(&["elsewhere.test", "twin.test"]);
    // The first is self-signed and marked as a CA, as `openssl req -x509` makes them.
    for own in ["ca", "elsewhere.test"] {
        let (_server, port) = files.serve(own, "tls-auth-clients no").await;
        let url = |ca: &str| format!("rediss://127.0.0.1:{port}?ca={}.crt", files.path(ca));
        check_works(&url(own), 0).await;
        check_is_misconfigured(&url("twin.test"), "certificate").await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_renewed_certificate_needs_no_restart() {
    let files = Files::new(&["old.test", "new.test"]);
    let (server, port) = files.serve("old.test", "tls-auth-clients no").await;
    let (pinned, new) = (files.path("old.test.crt"), files.path("new.test"));
    let store = RedisStore::connect(&format!("rediss://127.0.0.1:{port}?ca={pinned}"), "test");
    let rig = Rig::on(store.await.unwrap(), |layer| layer, succeed);
    server.run(&format!("CONFIG SET tls-cert-file {new}.crt tls-key-file {new}.key"));
    std::fs::copy(format!("{new}.crt"), pinned).unwrap();
    server.run("CLIENT KILL TYPE normal");
    assert_eq!(rig.send(1).await, "200 accepted");
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_client_certificate_is_shown_to_a_stock_server() {
    let files = Files::new(&["127.0.0.1", "client"]);
    let both = ["client.crt", "client.key"].map(|name| std::fs::read(files.path(name)).unwrap());
    std::fs::write(files.path("both.pem"), both.concat()).unwrap();
    for version in ["TLSv1.2", "TLSv1.3"] {
        let (_server, port) = files.serve("127.0.0.1", &format!("tls-protocols {version}")).await;
        let url = |options: &str| {
            format!("rediss://127.0.0.1:{port}?ca=DIR/ca.crt{options}")
                .replace("DIR/", &files.path(""))
        };
        check_works(&url("&cert=DIR/client.crt&key=DIR/client.key"), 0).await;
        check_works(&url("&cert=DIR/both.pem"), 1).await;
        for (options, cause) in [
            ("", "client certificate"),
            ("&cert=DIR/other.crt&key=DIR/other.key", "client certificate"),
            ("&cert=DIR/client.crt&key=DIR/other.key", "is not that of"),
            ("&cert=DIR/client.crt", "private key"),
            ("&key=DIR/client.key", "no cert"),
        ] {
            check_is_misconfigured(&url(options), cause).await;
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_node_that_announces_an_ip_is_verified_by_name() {
    // Its 16 partitions make scores of TLS handshakes, which must fit in one store call.
    let _cores = crate::redis_faults::CORES.write().await;
    let files = Files::new(&["localhost"]);
    let settings = format!(
        "tls-auth-clients no\ntls-cluster yes\ncluster-enabled yes\ncluster-port {}\n\
         cluster-announce-ip 127.0.0.1",
        free_port()
    );
    let (node, port) = files.serve("localhost", &settings).await;
    node.run("CLUSTER ADDSLOTSRANGE 0 16383");
    let is_up = |info: &String| info.contains("cluster_state:ok");
    eventually("the cluster is up", async || node.query("CLUSTER INFO").ok().filter(is_up)).await;

    let url =
        |host, more| format!("rediss+cluster://{host}:{port}?ca={}{more}", files.path("ca.crt"));
    check_works(&url("localhost", ""), 0).await;
    check_works(&url("127.0.0.1", "&server_name=localhost"), 1).await;
    for wrong in ["", "&server_name=elsewhere.test"] {
        check_is_misconfigured(&url("127.0.0.1", wrong), "?server_name=").await;
    }
}

#[tokio::test]
#[ignore = "needs redis-server"]
async fn a_replica_without_wait_gets_advice_that_can_be_followed() {
    let primary = Server::start("rename-command WAIT \"\"").await;
    let _replica = primary.replica().await;
    let message = refusal(&primary.url()).await;
    assert!(message.contains("`WAIT`") && message.contains("connect_allowing_data_loss"));
    let store = RedisStore::connect_allowing_data_loss(&primary.url(), "test").await.unwrap();
    assert_eq!(Rig::on(store, |layer| layer, succeed).send(1).await, "200 accepted");
}

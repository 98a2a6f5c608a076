//! What `INFO` says about a server. Managed services hide `CONFIG`, but most answer this.

use crate::store::StoreError;

pub(super) struct Info(pub(super) String);

impl Info {
    fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }

    fn is_nonzero(&self, name: &str) -> bool {
        self.field(name).is_some_and(|value| value != "0")
    }

    /// Replicas that are connected and have finished their first sync.
    pub(super) fn live_replicas(&self) -> usize {
        self.0
            .lines()
            .filter(|line| line.starts_with("slave") && line.contains("state=online"))
            .count()
    }

    /// While an fsync runs, `appendfsync everysec` replies without first writing to the file, and
    /// what it holds back dies with the process.
    pub(super) fn is_holding_writes_back(&self) -> bool {
        self.is_nonzero("aof_pending_bio_fsync") && self.is_nonzero("aof_buffer_length")
    }

    /// Whether this is a server that the URL can work with at all.
    pub(super) fn check_kind(&self, expects_cluster: bool) -> Result<(), StoreError> {
        let major: Option<u32> =
            self.field("redis_version").and_then(|version| version.split('.').next()?.parse().ok());
        let fault = match self.field("redis_mode").or(self.field("server_mode")) {
            Some("sentinel") => "the server is a sentinel: use redis+sentinel://HOST:PORT/NAME",
            Some("cluster") if !expects_cluster => {
                "the server is a cluster node: use redis+cluster://"
            }
            _ if major.is_some_and(|major| major < 7) => "the server is older than Redis 7",
            _ => return Ok(()),
        };
        Err(StoreError::Config(fault.into()))
    }
}

/// The setting by which this server can lose acked events, and the fix.
pub(super) fn risk(info: &Info) -> Option<String> {
    match info.field("maxmemory_policy") {
        Some(policy) if policy.starts_with("allkeys-") && info.is_nonzero("maxmemory") => {
            Some(format!(
                "`maxmemory-policy {policy}` evicts events when memory is full. Set `maxmemory-policy noeviction`"
            ))
        }
        _ if info.field("aof_enabled") == Some("0") && info.live_replicas() == 0 => Some(
            "with `appendonly no` and no replica, a restart forgets events. Set `appendonly yes`"
                .into(),
        ),
        _ => None,
    }
}

/// Refuses a server that is known to be unsafe, and returns a warning if that cannot be known.
pub(super) fn review(
    info: Option<&Info>,
    can_wait: bool,
) -> Result<Option<&'static str>, StoreError> {
    let unconfirmed =
        "`WAIT` is not allowed, so a write cannot be confirmed on the replica. Allow `WAIT`";
    let unconfirmed = || {
        (!can_wait && info.is_some_and(|info| info.live_replicas() > 0)).then(|| unconfirmed.into())
    };
    if let Some(risk) = info.and_then(risk).or_else(unconfirmed) {
        return Err(StoreError::Unsafe(
            format!("{risk}, or call `RedisStore::connect_allowing_data_loss`").into(),
        ));
    }
    let is_visible = info.is_some_and(|info| {
        info.field("maxmemory_policy").and(info.field("aof_enabled")).is_some()
    });
    let hidden = "Redis hides its settings. Check that it has `maxmemory-policy noeviction`, and `appendonly yes` or a replica";
    Ok((!is_visible).then_some(hidden))
}

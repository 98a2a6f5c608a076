//! The settings by which a server can lose acked events, and the warning before it is full.

use super::info::Info;

/// What a remembered key takes, as measured.
const KEY_BYTES: u64 = 120;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Risk {
    #[error(
        "`maxmemory-policy {0}` evicts events when memory is full. Set `maxmemory-policy noeviction`"
    )]
    Evicts(String),
    #[error(
        "with `appendonly no`, a restart forgets events, and empties the replicas too. Set \
         `appendonly yes`, or add `?failover=managed` to the URL if the host always promotes a replica"
    )]
    NoFile,
    #[error(
        "with `appendonly no` and no live replica, a restart forgets events. Add a replica, or set \
         `appendonly yes`"
    )]
    NoCopy,
    #[error("it is still writing its first file after `appendonly yes`")]
    FileNotReady,
    #[error("it has a replica and does not allow `WAIT`, so a failover can lose the last acks")]
    NoWait,
}

/// What `INFO` does not say.
#[derive(Clone, Copy)]
pub(super) struct Host {
    /// The user says that a primary which fails is never restarted in place.
    pub(super) fails_over: bool,
    pub(super) can_wait: bool,
}

/// `state` has the sections on replication and persistence. `earlier` is the last answer.
pub(super) fn risk(
    state: &Info,
    memory: &Info,
    host: Host,
    earlier: Option<&Risk>,
) -> Option<Risk> {
    let policy = memory.field("maxmemory_policy").filter(|policy| policy.starts_with("allkeys-"));
    if let Some(policy) = policy.filter(|_| memory.number("maxmemory") > 0) {
        return Some(Risk::Evicts(policy.into()));
    }
    let is_rewriting =
        || state.number("aof_rewrite_in_progress") + state.number("aof_rewrite_scheduled") > 0;
    let has_copy = || state.replicas().any(|replica| replica.has_confirmed || state.is_unwritten());
    match (state.field("aof_enabled"), earlier) {
        (Some("0"), _) if !host.fails_over => Some(Risk::NoFile),
        (Some("0"), _) if !has_copy() => Some(Risk::NoCopy),
        (Some("1"), Some(Risk::NoFile | Risk::NoCopy | Risk::FileNotReady)) if is_rewriting() => {
            Some(Risk::FileNotReady)
        }
        _ => (!host.can_wait && state.replicas().next().is_some()).then_some(Risk::NoWait),
    }
}

/// Whether history should give way. That is well before the warning, which is then about something else.
pub(super) fn is_short_of_memory(memory: &Info) -> bool {
    let most = memory.number("maxmemory");
    most > 0 && memory.number("used_memory") > most / 10 * 7
}

/// From four fifths of `maxmemory` on, how full the server is, and how much of that is `keys`.
pub(super) fn memory_warning(memory: &Info, keys: u64) -> Option<String> {
    let (used, most) = (memory.number("used_memory"), memory.number("maxmemory"));
    let percent = (used * 100).checked_div(most).filter(|percent| *percent >= 80)?.min(100);
    let share = (keys * KEY_BYTES * 100 / used).min(100);
    let fix = match share {
        50.. => {
            "They stay until their retention has passed: raise `maxmemory`, or lower the retention"
        }
        _ => "Raise `maxmemory`, or clear the backlog, the dead letters or other data",
    };
    Some(format!(
        "Redis has used {percent}% of `maxmemory`, and refuses events when it is full. About \
         {share}% of that is this store's {keys} remembered keys. {fix}"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    const REPLICA: &str = "slave0:state=online";
    const OWN: Host = Host { fails_over: false, can_wait: true };

    fn info(fields: &[&str]) -> Info {
        Info(fields.join("\r\n"))
    }

    #[test]
    fn a_replica_stands_in_for_the_file_only_where_the_host_fails_over() {
        let risk = |fields, host| risk(&info(fields), &Info::default(), host, None);
        let managed = Host { fails_over: true, ..OWN };
        assert_eq!(risk(&["aof_enabled:0", REPLICA], OWN), Some(Risk::NoFile));
        assert_eq!(risk(&["aof_enabled:0", REPLICA], managed), None);
        assert_eq!(risk(&["aof_enabled:0"], managed), Some(Risk::NoCopy));
        let loading = ["aof_enabled:0", "slave0:state=online,offset=0", "master_repl_offset:9"];
        assert_eq!(risk(&loading, managed), Some(Risk::NoCopy));
        assert_eq!(risk(&[REPLICA], Host { can_wait: false, ..managed }), Some(Risk::NoWait));
    }

    #[test]
    fn only_the_first_rewrite_of_the_file_is_a_risk() {
        let state = info(&["aof_enabled:1", "aof_rewrite_in_progress:1"]);
        let after = |earlier| risk(&state, &Info::default(), OWN, earlier);
        assert_eq!([after(None), after(Some(&Risk::NoFile))], [None, Some(Risk::FileNotReady)]);
    }

    #[test]
    fn the_warning_says_whether_keys_are_the_cause() {
        let warning = |used, keys| memory_warning(&info(&[used, "maxmemory:12000"]), keys);
        assert_eq!(warning("used_memory:9599", 80), None);
        assert!(warning("used_memory:9600", 70).unwrap().contains("lower the retention"));
        assert!(warning("used_memory:9600", 7).unwrap().contains("clear the backlog"));
        assert_eq!(memory_warning(&info(&["used_memory:1", "maxmemory:0"]), 1), None);
    }
}

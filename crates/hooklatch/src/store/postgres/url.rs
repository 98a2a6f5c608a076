//! The store's URL. No message quotes it, since any part of a malformed one may be a password.

use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

use crate::store::{Cause, StoreError};

const POOL_SIZE: u32 = 10;
const ESCAPE: &str = "In a password, write / ? and # as %2F, %3F and %23";

/// A pool for handlers, which connects when it is first used.
pub(super) fn pool(url: &str) -> Result<PgPool, StoreError> {
    let url = url.trim();
    let Some(("postgres" | "postgresql", rest)) = url.split_once("://") else {
        return Err(StoreError::Config("the Postgres URL must start with postgres://".into()));
    };
    // The parser could take the start of such a password for a port, and the rest for a database.
    let login = rest.rsplit_once('@').map(|(login, _)| login).filter(|login| !login.contains('='));
    if login.is_some_and(|login| login.contains(['/', '?', '#'])) {
        return Err(StoreError::Config(format!("the Postgres URL is ambiguous. {ESCAPE}").into()));
    }
    let options: PgConnectOptions = url.parse().map_err(|error: sqlx::Error| {
        StoreError::Config(Cause::new(format!("the Postgres URL: {error}. {ESCAPE}"), error))
    })?;
    // PgBouncer refuses this parameter, and since Postgres 12 the default loses no digit.
    Ok(PgPoolOptions::new()
        .max_connections(POOL_SIZE)
        .connect_lazy_with(options.extra_float_digits(None)))
}

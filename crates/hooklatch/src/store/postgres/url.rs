//! The store's URL. No message quotes it, since any part of a malformed one may be a password.

use sqlx::PgPool;
use sqlx::postgres::{PgConnectOptions, PgPoolOptions};

use crate::store::{Cause, StoreError};

const POOL_SIZE: u32 = 10;
const OPTIONS_WITH_AT: [&str; 7] =
    ["user", "password", "host", "application_name", "sslrootcert", "sslcert", "sslkey"];
const ESCAPE: &str = "In a password, write / ? and # as %2F, %3F and %23";

/// A pool for handlers, which connects when it is first used.
pub(super) fn pool(url: &str) -> Result<PgPool, StoreError> {
    let url = url.trim();
    let Some(("postgres" | "postgresql", rest)) = url.split_once("://") else {
        return Err(StoreError::Config("the Postgres URL must start with postgres://".into()));
    };
    if is_ambiguous(rest) {
        return Err(StoreError::Config(format!("the Postgres URL is ambiguous. {ESCAPE}").into()));
    }
    // sqlx would log it, as it does any option that it does not know.
    if rest.contains("sslpassword=") {
        return Err(StoreError::Config("`sslpassword` is not supported: decrypt the key".into()));
    }
    let options: PgConnectOptions = url.parse().map_err(|error: sqlx::Error| {
        StoreError::Config(Cause::new(format!("the Postgres URL: {error}. {ESCAPE}"), error))
    })?;
    // PgBouncer refuses this parameter, and since Postgres 12 the default loses no digit.
    Ok(PgPoolOptions::new()
        .max_connections(POOL_SIZE)
        .connect_lazy_with(options.extra_float_digits(None)))
}

/// Whether the parser could take the start of a password for a port, and the rest for a database.
fn is_ambiguous(after_scheme: &str) -> bool {
    let Some((login, _)) = after_scheme.rsplit_once('@') else { return false };
    let option =
        login.split_once('?').and_then(|(_, query)| query.rsplit('&').next()?.split_once('='));
    let is_in_option = option.is_some_and(|(name, _)| OPTIONS_WITH_AT.contains(&name));
    login.contains(['/', '?', '#']) && !is_in_option
}

#[cfg(test)]
mod tests {
    use super::is_ambiguous;

    #[test]
    fn an_at_sign_after_a_slash_must_be_in_an_option() {
        for url in ["host/db", "app:a=@host/db?sslmode=require", "host/db?port=1&user=app@tenant"] {
            assert!(!is_ambiguous(url), "{url}");
        }
        for url in ["app:1/a@host/db", "app:/a=@host/db", "app:1?a=b@host/db", "app:1#a@host"] {
            assert!(is_ambiguous(url), "{url}");
        }
    }
}

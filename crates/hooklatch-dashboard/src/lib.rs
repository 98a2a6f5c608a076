//! A dashboard for a hooklatch inbox, as a router to nest under any path.
//!
//! It is rendered on the server, runs no script, and fetches nothing from elsewhere.
//!
//! ```
//! use axum::Router;
//! use hooklatch::{Inbox, MemoryStore};
//! use hooklatch_dashboard::Dashboard;
//!
//! let (inbox, _worker) = Inbox::new(MemoryStore::new());
//! let dashboard = Dashboard::with_password(&inbox, "a long random text")?;
//! let app: Router = Router::new().nest("/admin/webhooks", dashboard.router());
//! assert!(Dashboard::with_password(&inbox, " ").is_err());
//! # Ok::<(), hooklatch_dashboard::EmptyPassword>(())
//! ```
#![forbid(unsafe_code)]
#![warn(missing_docs)]

mod body;
mod chart;
mod context;
mod guard;
mod pages;
mod query;
mod samples;
mod text;

use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use hooklatch::Inbox;

use self::context::Shared;
use self::guard::Guard;

/// The dashboard of one inbox. It shows payloads and deletes events, so each way to make one says
/// how it is protected.
#[must_use = "serve its `router`"]
pub struct Dashboard {
    inbox: Inbox,
    guard: Guard,
}

/// A password that is empty, as an unset variable leaves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the dashboard's password is empty")]
#[non_exhaustive]
pub struct EmptyPassword;

impl Dashboard {
    /// Behind HTTP Basic auth, with any user name. White space around the password is ignored.
    ///
    /// Guesses are not limited, so make it long and random, and serve it over TLS.
    pub fn with_password(inbox: &Inbox, password: impl AsRef<str>) -> Result<Self, EmptyPassword> {
        let password = Some(password.as_ref().trim()).filter(|password| !password.is_empty());
        Ok(Self { inbox: inbox.clone(), guard: Guard::new(Some(password.ok_or(EmptyPassword)?)) })
    }

    /// With no login. **Your own middleware must let only administrators through.**
    pub fn behind_own_auth(inbox: &Inbox) -> Self {
        Self { inbox: inbox.clone(), guard: Guard::new(None) }
    }

    /// Shows everything, and changes nothing.
    pub fn read_only(mut self) -> Self {
        self.guard.is_read_only = true;
        self
    }

    /// Its pages. The chart starts now if there is a runtime, and else with the first request.
    pub fn router<S: Clone + Send + Sync + 'static>(self) -> Router<S> {
        let shared = Arc::new(Shared::new(self.inbox, self.guard.is_read_only));
        shared.samples.start(&shared.inbox);
        let style =
            async || ([(CONTENT_TYPE, "text/css; charset=utf-8")], include_str!("style.css"));
        Router::new()
            .route("/", get(pages::overview::show))
            .route("/events", get(pages::search::show))
            .route("/events/{key}", get(pages::event::show))
            .route("/events/{key}/body", get(pages::event::download))
            .route("/dead", get(pages::dead::show))
            .route("/actions/{verb}", get(pages::actions::ask).post(pages::actions::act))
            .route("/style.css", get(style))
            .route_layer(axum::middleware::from_fn_with_state(self.guard, guard::check))
            .with_state(shared)
    }
}

impl fmt::Debug for Dashboard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Dashboard")
            .field("is_read_only", &self.guard.is_read_only)
            .finish_non_exhaustive()
    }
}

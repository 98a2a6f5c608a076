//! The request's side: read, verify, identify, and then store or pass on.

mod answer;
mod evictable;
mod gate;
mod headers;
mod inbox;
mod route;
mod secrets;
mod uploads;
mod verify;

pub use self::answer::Rejection;
pub use self::inbox::{InboxLayer, InboxService};
pub use self::secrets::{IntoSecrets, RequestHead, Secrets, Tenant};
pub(crate) use self::uploads::Uploads;
pub use self::verify::{VerifyLayer, VerifyService};

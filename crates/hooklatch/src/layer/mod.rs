//! The request's side: read, verify, identify, and then store or pass on.

mod answer;
mod entity;
mod evictable;
mod gate;
mod headers;
mod inbox;
mod intake;
mod request_head;
mod route;
mod secrets;
mod submission;
mod tenant_cache;
mod tenants;
mod uploads;
mod verify;

pub(crate) use self::answer::Answer;
pub use self::answer::Rejection;
pub use self::entity::IntoEntity;
pub use self::inbox::{InboxLayer, InboxService};
pub use self::request_head::RequestHead;
pub use self::secrets::{IntoSecrets, Secrets, Tenant};
pub(crate) use self::submission::Submission;
pub use self::submission::SubmitError;
pub(crate) use self::uploads::Uploads;
pub use self::verify::{VerifyLayer, VerifyService};

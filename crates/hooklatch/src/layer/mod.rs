//! The request's side: read, verify, identify, and then store or pass on.

mod answer;
mod gate;
mod headers;
mod inbox;
mod route;
mod secrets;
mod uploads;
mod verify;

pub(crate) use self::answer::Outcome;
pub use self::answer::Rejection;
pub use self::inbox::{InboxLayer, InboxService};
pub use self::secrets::{IntoSecrets, RequestHead, Secrets, Tenant};
pub(crate) use self::uploads::Uploads;
pub use self::verify::{VerifyLayer, VerifyService};

/// Whether `text` fits `pattern`, in which `*` stands for any text.
pub(crate) fn matches_pattern(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = rest.rsplit_once('*').unwrap_or(("", rest));
    let between = text.strip_prefix(start).and_then(|text| text.strip_suffix(end));
    between
        .and_then(|text| {
            middle.split('*').try_fold(text, |text, piece| Some(text.split_once(piece)?.1))
        })
        .is_some()
}

//! How a layer finds what an event is about.

use std::sync::Arc;

use hooklatch_providers::{ConfigError, Delivery, Pointer};

pub(super) type Rule = dyn Fn(&Delivery<'_>) -> Option<String> + Send + Sync;

/// What [`InboxLayer::one_at_a_time`](crate::InboxLayer::one_at_a_time) takes: a JSON pointer as
/// text, or a closure.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot name an entity",
    note = "pass a JSON pointer such as \"/data/id\", or a closure `|delivery: &Delivery| -> Option<String>`"
)]
pub trait IntoEntity: sealed::Sealed {}

impl<T: sealed::Sealed> IntoEntity for T {}

mod sealed {
    use super::*;

    pub trait Sealed {
        fn into_rule(self) -> Result<Arc<Rule>, ConfigError>;
    }

    impl Sealed for &str {
        fn into_rule(self) -> Result<Arc<Rule>, ConfigError> {
            let pointer: Pointer = self.parse()?;
            Ok(Arc::new(move |delivery| Some(pointer.find(delivery.body())?.as_str()?.to_owned())))
        }
    }

    impl Sealed for &String {
        fn into_rule(self) -> Result<Arc<Rule>, ConfigError> {
            self.as_str().into_rule()
        }
    }

    impl Sealed for String {
        fn into_rule(self) -> Result<Arc<Rule>, ConfigError> {
            self.as_str().into_rule()
        }
    }

    impl<F: Fn(&Delivery<'_>) -> Option<String> + Send + Sync + 'static> Sealed for F {
        fn into_rule(self) -> Result<Arc<Rule>, ConfigError> {
            Ok(Arc::new(self))
        }
    }
}

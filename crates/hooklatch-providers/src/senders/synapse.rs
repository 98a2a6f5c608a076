use crate::{Provider, Scheme, envelope};

impl Provider {
    /// Synapse, the email platform.
    ///
    /// **The signature's format is an assumption:** the hex HMAC-SHA256 of the body in
    /// `X-Synapse-Signature`, with or without `sha256=`. Synapse never retries a 401, so confirm it
    /// with a test delivery before real traffic. `hooklatch verify` names the scheme that matches,
    /// and [`with_scheme`](Self::with_scheme) selects it.
    pub fn synapse() -> Self {
        Self::new("synapse", Scheme::hmac("x-synapse-signature").optional_prefix("sha256="))
            .with_identity(envelope::by_body_id)
            .with_former_rule(envelope::by_body_id_alone)
            .with_failure_limit(10)
    }
}

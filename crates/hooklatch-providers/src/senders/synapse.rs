use super::common::SECOND;
use crate::sample::ENVELOPE;
use crate::{Provider, Retries, Scheme, envelope};

impl Provider {
    /// Synapse, the email platform.
    ///
    /// **The signature's format is an assumption,** so two are accepted: the hex HMAC-SHA256 of the
    /// body in `X-Synapse-Signature`, with or without `sha256=`, and Svix's. Synapse never retries a
    /// 401, so confirm it with a test delivery before real traffic. `hooklatch verify` names the
    /// scheme that matches, and [`with_scheme`](Self::with_scheme) selects it.
    pub fn synapse() -> Self {
        let retries = Retries::after([10, 30, 120].map(|seconds| seconds * SECOND));
        Self::new("synapse", Scheme::hmac("x-synapse-signature").optional_prefix("sha256="))
            .or_scheme(Scheme::standard_without_challenge())
            .with_identity(envelope::by_body_id)
            .with_former_rule(envelope::by_body_id_alone)
            .with_sample("email.delivered", ENVELOPE)
            .with_retries(retries.only_after(|status| status.is_server_error()))
            .with_failure_limit(10)
    }
}

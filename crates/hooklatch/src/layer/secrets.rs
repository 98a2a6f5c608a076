//! Where a layer's secrets come from.

use std::fmt;
use std::sync::Arc;

use futures_util::future::{FutureExt, TryFutureExt};
use hooklatch_providers::{Provider, Verifier};

use super::request_head::RequestHead;
use super::tenants::Tenants;

/// The secrets that a layer verifies with: a fixed [`Verifier`], or each tenant's own.
///
/// Clones share one cache.
#[derive(Clone)]
pub struct Secrets(pub(super) Source);

/// A [`Verifier`], or [`Secrets`].
#[diagnostic::on_unimplemented(
    message = "a layer needs a provider with its secret, and `{Self}` is not one",
    note = "write `Provider::fanvue().secret(secret)?`, or use `Secrets::per_tenant`"
)]
pub trait IntoSecrets: sealed::Sealed {
    /// Converts it.
    fn into_secrets(self) -> Secrets;
}

mod sealed {
    pub trait Sealed {}
    impl Sealed for hooklatch_providers::Verifier {}
    impl Sealed for super::Secrets {}
}

#[derive(Clone)]
pub(super) enum Source {
    Fixed(Verifier),
    PerTenant(Arc<Tenants>),
}

/// One of many senders behind a route, with the secrets that are valid for it now.
#[derive(Clone)]
pub struct Tenant {
    id: String,
    secrets: Vec<String>,
}

impl Secrets {
    /// Asks `resolver` for a request's tenant and secrets, so they can change without a restart.
    ///
    /// An answer is used for 10 s, for all requests that agree on what the resolver reads of them.
    /// A wrong signature asks again, so a new secret works at once. While lookups fail or are slow,
    /// the last answer is used for up to a day.
    ///
    /// `Ok(None)` means an unknown tenant, and answers 401. An unusable secret answers 503, and so
    /// does an error with no earlier answer. Errors are logged, so keep secrets out of them.
    ///
    /// ```
    /// use hooklatch::{Provider, RequestHead, Secrets, Tenant};
    ///
    /// # #[derive(Clone)]
    /// # struct Pool(std::sync::Arc<()>);
    /// # async fn secret_of(_: &Pool, _: &str) -> std::io::Result<Option<String>> { Ok(None) }
    /// # let pool = Pool(Default::default());
    /// // For the route `/webhooks/fanvue/{creator}`.
    /// let secrets = Secrets::per_tenant(Provider::fanvue(), move |head: RequestHead| {
    ///     // Each lookup needs a handle of its own, since it outlives this call.
    ///     let pool = pool.clone();
    ///     async move {
    ///         let creator = head.param("creator").unwrap_or_default();
    ///         let secret = secret_of(&pool, creator).await?;
    ///         Ok(secret.map(|secret| Tenant::new(creator, [secret])))
    ///     }
    /// });
    /// ```
    ///
    /// # Panics
    ///
    /// If no secret could work with `provider`, as when it lacks its public URL.
    /// [`Provider::check`] gives that as an error.
    #[track_caller]
    pub fn per_tenant<F>(
        provider: Provider,
        resolver: impl Fn(RequestHead) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, Box<dyn std::error::Error + Send + Sync>>>
            + Send
            + 'static,
    {
        if let Err(error) = provider.check() {
            panic!("the provider {} cannot verify anything: {error}", provider.name());
        }
        let split = |tenant: Option<Tenant>| tenant.map(|tenant| (tenant.id, tenant.secrets));
        let resolver = Box::new(move |head| resolver(head).map_ok(split).boxed());
        Self(Source::PerTenant(Arc::new(Tenants::new(provider, resolver))))
    }

    /// Drops what this process has cached for the tenant of this id. Call it after revoking a secret,
    /// which would otherwise work for 10 s more, or for as long as lookups fail.
    pub fn forget(&self, tenant: &str) {
        if let Source::PerTenant(tenants) = &self.0 {
            tenants.forget(tenant);
        }
    }

    pub(crate) fn provider(&self) -> &Provider {
        match &self.0 {
            Source::Fixed(verifier) => verifier.provider(),
            Source::PerTenant(tenants) => &tenants.provider,
        }
    }
}

impl IntoSecrets for Verifier {
    fn into_secrets(self) -> Secrets {
        Secrets(Source::Fixed(self))
    }
}

impl IntoSecrets for Secrets {
    fn into_secrets(self) -> Secrets {
        self
    }
}

impl Tenant {
    /// `id` becomes part of each event's key, so give one tenant the same spelling every time.
    pub fn new(id: impl Into<String>, secrets: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { id: id.into(), secrets: secrets.into_iter().map(Into::into).collect() }
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").field("provider", &self.provider().name()).finish_non_exhaustive()
    }
}

impl fmt::Debug for Tenant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tenant").field("id", &self.id).finish_non_exhaustive()
    }
}

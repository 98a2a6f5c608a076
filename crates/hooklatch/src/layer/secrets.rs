//! Where a layer's secrets come from.

use std::fmt;
use std::sync::Arc;

use futures_util::future::{BoxFuture, FutureExt};
use hooklatch_providers::{Provider, Verifier};
use http::request::Parts;
use http::{HeaderMap, Uri};

use super::route;
use crate::call::BoxError;

/// The secrets that a layer verifies with: a fixed [`Verifier`], or a lookup for each request.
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
    PerTenant(Provider, Arc<Resolver>),
}

pub(super) type Resolver =
    dyn Fn(RequestHead) -> BoxFuture<'static, Result<Option<Tenant>, BoxError>> + Send + Sync;

/// One of many senders behind a route, with the secrets that are valid for it now.
#[derive(Clone)]
pub struct Tenant {
    pub(super) id: String,
    pub(super) secrets: Vec<String>,
}

/// What a resolver sees of a request. **None of it is verified yet.**
#[derive(Clone)]
pub struct RequestHead {
    uri: Uri,
    headers: HeaderMap,
    params: Vec<(String, String)>,
}

impl Secrets {
    /// Asks `resolver` for each request's tenant and secrets, so they can change without a restart.
    ///
    /// `Ok(None)` means an unknown tenant, and answers 401. An error, an unusable secret, or no
    /// result within the sender's timeout answers 503. Errors are logged, so keep secrets out of them.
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
    pub fn per_tenant<F>(
        provider: Provider,
        resolver: impl Fn(RequestHead) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Option<Tenant>, Box<dyn std::error::Error + Send + Sync>>>
            + Send
            + 'static,
    {
        Self(Source::PerTenant(provider, Arc::new(move |head| resolver(head).boxed())))
    }

    pub(crate) fn provider(&self) -> &Provider {
        match &self.0 {
            Source::Fixed(verifier) => verifier.provider(),
            Source::PerTenant(provider, _) => provider,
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

impl RequestHead {
    pub(super) fn of(parts: &mut Parts) -> Self {
        Self {
            uri: route::full_uri(parts).clone(),
            headers: parts.headers.clone(),
            params: route::params(parts),
        }
    }

    /// A path parameter of the axum route, percent-decoded.
    pub fn param(&self, name: &str) -> Option<&str> {
        self.params.iter().find(|(known, _)| known == name).map(|(_, value)| value.as_str())
    }

    /// The whole URI, also inside a nested router.
    pub fn uri(&self) -> &Uri {
        &self.uri
    }

    /// The headers.
    pub fn headers(&self) -> &HeaderMap {
        &self.headers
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

impl fmt::Debug for RequestHead {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RequestHead").field("path", &self.uri.path()).finish_non_exhaustive()
    }
}

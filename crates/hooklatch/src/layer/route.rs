//! What a router knows about a request. Without the `axum` feature, that is nothing.

use std::borrow::Cow;

pub(super) use self::router::*;

/// `template` without the names of its parameters, so that renaming one changes no key.
pub(super) fn shape(template: &str) -> Cow<'_, str> {
    if !template.contains('{') {
        return template.into();
    }
    let (mut shape, mut rest) = (String::with_capacity(template.len()), template);
    while let Some((before, after)) = rest.split_once('{') {
        shape.push_str(before);
        // A doubled brace is a literal one.
        let (kept, tail) = match after.split_once('}') {
            _ if after.starts_with('{') => ("{{", &after[1..]),
            Some((name, tail)) => (if name.starts_with('*') { "{*}" } else { "{}" }, tail),
            None => ("{", after),
        };
        shape.push_str(kept);
        rest = tail;
    }
    (shape + rest).into()
}

#[cfg(feature = "axum")]
mod router {
    use axum::extract::{
        DefaultBodyLimit, FromRequestParts, MatchedPath, OriginalUri, RawPathParams,
    };
    use futures_util::FutureExt;
    use http::request::Parts;
    use http::{Extensions, Request, Uri};

    /// The route's template, such as `/webhooks/{creator}`.
    pub(crate) fn template(extensions: &Extensions) -> Option<&str> {
        extensions.get().map(MatchedPath::as_str)
    }

    /// The URI before a nested router took its prefix off.
    pub(crate) fn full_uri(parts: &Parts) -> &Uri {
        parts.extensions.get::<OriginalUri>().map_or(&parts.uri, |original| &original.0)
    }

    pub(crate) fn set_full_uri(parts: &mut Parts, uri: Uri) {
        parts.extensions.insert(OriginalUri(uri));
    }

    pub(crate) fn params(parts: &mut Parts) -> Vec<(String, String)> {
        let params =
            RawPathParams::from_request_parts(parts, &()).now_or_never().and_then(Result::ok);
        params.iter().flatten().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    /// The layer has applied its own limit, which may be above the extractors'.
    pub(crate) fn lift_body_limit<B>(request: &mut Request<B>) {
        DefaultBodyLimit::disable().apply(request);
    }
}

#[cfg(not(feature = "axum"))]
mod router {
    use http::request::Parts;
    use http::{Extensions, Request, Uri};

    pub(crate) fn template(_: &Extensions) -> Option<&str> {
        None
    }

    pub(crate) fn full_uri(parts: &Parts) -> &Uri {
        &parts.uri
    }

    pub(crate) fn set_full_uri(parts: &mut Parts, uri: Uri) {
        parts.uri = uri;
    }

    pub(crate) fn params(_: &mut Parts) -> Vec<(String, String)> {
        Vec::new()
    }

    pub(crate) fn lift_body_limit<B>(_: &mut Request<B>) {}
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_shape_drops_only_the_names() {
        for (template, shape) in [
            ("/hooks", "/hooks"),
            ("/{org}/hooks/v{creator_id}", "/{}/hooks/v{}"),
            ("/a/{*rest}", "/a/{*}"),
            ("/{{literal}}/{id}", "/{{literal}}/{}"),
        ] {
            assert_eq!(super::shape(template), shape);
        }
    }
}

//! The address that a sender was given, for schemes that sign it.

use http::Uri;

use crate::ConfigError;

#[derive(Clone)]
pub(crate) struct PublicUrl {
    origin: String,
    /// `None` if only the origin is configured.
    path: Option<String>,
    query: Option<String>,
}

impl PublicUrl {
    pub(crate) fn parse(text: &str) -> Result<Self, ConfigError> {
        let uri: Uri = text.trim().parse().or(Err(ConfigError::PublicUrl))?;
        let (Some(scheme @ ("http" | "https")), Some(authority)) =
            (uri.scheme_str(), uri.authority())
        else {
            return Err(ConfigError::PublicUrl);
        };
        let is_origin = uri.path() == "/" && uri.query().is_none();
        Ok(Self {
            origin: format!("{scheme}://{authority}"),
            path: (!is_origin).then(|| uri.path().to_owned()),
            query: uri.query().map(str::to_owned),
        })
    }

    /// The URL to which a request with this path and query was sent.
    pub(crate) fn join(&self, path: &str, query: Option<&str>) -> String {
        let (origin, path) = (&self.origin, self.path.as_deref().unwrap_or(path));
        match query.or(self.query.as_deref()) {
            Some(query) => format!("{origin}{path}?{query}"),
            None => format!("{origin}{path}"),
        }
    }

    /// The parts of [`join`](Self::join) that the caller has chosen.
    pub(crate) fn chosen<'a>(&self, path: &'a str, query: Option<&'a str>) -> [&'a str; 2] {
        let query = query.filter(|query| self.query.as_deref() != Some(query));
        [if self.path.is_some() { "" } else { path }, query.unwrap_or_default()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_origin_takes_the_requests_path_and_a_whole_url_does_not() {
        for (configured, query, expected) in [
            ("https://example.com", None, "https://example.com/inner"),
            (" https://example.com:8443/\n", Some("a=1"), "https://example.com:8443/inner?a=1"),
            ("https://example.com/outer/", None, "https://example.com/outer/"),
            ("https://example.com/outer?a=1#rc=3", None, "https://example.com/outer?a=1"),
            ("http://example.com/outer?a=1", Some("a=1&b"), "http://example.com/outer?a=1&b"),
        ] {
            assert_eq!(PublicUrl::parse(configured).unwrap().join("/inner", query), expected);
        }
        for text in ["", "example.com", "/hook", "ftp://example.com", "\"https://example.com\""] {
            assert!(PublicUrl::parse(text).is_err(), "{text}");
        }
    }
}

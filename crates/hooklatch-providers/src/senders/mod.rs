//! The built-in providers, one file each.

mod common;
mod fanvue;
mod github;
mod shopify;
mod slack;
mod standard;
mod stripe;
mod synapse;

use crate::Provider;

impl Provider {
    /// Every built-in provider, with its defaults. `standard` stands for `svix` too.
    pub fn built_in() -> Vec<Self> {
        let all = [
            Self::fanvue,
            Self::synapse,
            Self::standard,
            Self::stripe,
            Self::github,
            Self::shopify,
            Self::slack,
        ];
        all.map(|provider| provider()).into()
    }
}

//! The built-in providers, one file each, and their registry.

mod adyen;
mod common;
#[cfg(feature = "ed25519")]
mod discord;
mod fanvue;
mod github;
mod gocardless;
mod lemonsqueezy;
mod line;
mod mailgun;
mod meta;
mod mollie;
mod paddle;
mod paystack;
mod polar;
mod postmark;
mod razorpay;
#[cfg(feature = "p256")]
mod sendgrid;
mod shopify;
mod slack;
mod square;
mod standard;
mod stripe;
mod synapse;
mod telegram;
mod twilio;
mod twitch;
mod zoom;

use crate::Provider;

/// Those that need only a shared secret, and that most examples use.
const FIRST: [fn() -> Provider; 7] = [
    Provider::fanvue,
    Provider::synapse,
    Provider::standard,
    Provider::stripe,
    Provider::github,
    Provider::shopify,
    Provider::slack,
];

const FURTHER: &[fn() -> Provider] = &[
    Provider::adyen,
    #[cfg(feature = "ed25519")]
    Provider::discord,
    Provider::gocardless,
    Provider::lemonsqueezy,
    Provider::line,
    Provider::mailgun,
    Provider::meta,
    Provider::mollie,
    Provider::paddle,
    Provider::paystack,
    Provider::polar,
    Provider::postmark,
    Provider::razorpay,
    #[cfg(feature = "p256")]
    Provider::sendgrid,
    Provider::square,
    Provider::svix,
    Provider::telegram,
    Provider::twilio,
    Provider::twitch,
    Provider::zoom,
];

impl Provider {
    /// Every built-in provider, with its defaults. Discord needs the `ed25519` feature, and SendGrid `p256`.
    pub fn all() -> Vec<Self> {
        FIRST.iter().chain(FURTHER).map(|provider| provider()).collect()
    }

    /// The first seven of [`all`](Self::all), each of which works with any secret in base64: Fanvue,
    /// Synapse, Standard Webhooks, Stripe, GitHub, Shopify and Slack.
    pub fn built_in() -> Vec<Self> {
        FIRST.map(|provider| provider()).into()
    }
}

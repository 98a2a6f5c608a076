//! The built-in providers, one file each, and their registry.

mod adyen;
mod bitbucket;
mod common;
#[cfg(feature = "ed25519")]
mod discord;
mod fanvue;
mod github;
mod gitlab;
mod gocardless;
mod hubspot;
mod intercom;
mod lemonsqueezy;
mod line;
mod linear;
mod mailgun;
mod meta;
mod mollie;
mod openai;
mod paddle;
mod paystack;
mod polar;
mod postmark;
mod razorpay;
#[cfg(feature = "p256")]
mod sendgrid;
mod sentry;
mod shopify;
mod slack;
mod square;
mod standard;
mod stripe;
mod supabase;
mod synapse;
mod telegram;
mod twilio;
mod twitch;
mod typeform;
mod vercel;
mod woocommerce;
mod workos;
mod xero;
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
    Provider::bitbucket,
    #[cfg(feature = "ed25519")]
    Provider::discord,
    Provider::gitlab,
    Provider::gocardless,
    Provider::hubspot,
    Provider::intercom,
    Provider::lemonsqueezy,
    Provider::line,
    Provider::linear,
    Provider::mailgun,
    Provider::meta,
    Provider::mollie,
    Provider::openai,
    Provider::paddle,
    Provider::paystack,
    Provider::polar,
    Provider::postmark,
    Provider::razorpay,
    #[cfg(feature = "p256")]
    Provider::sendgrid,
    Provider::sentry,
    Provider::square,
    Provider::supabase,
    Provider::svix,
    Provider::telegram,
    Provider::twilio,
    Provider::twitch,
    Provider::typeform,
    Provider::vercel,
    Provider::woocommerce,
    Provider::workos,
    Provider::xero,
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

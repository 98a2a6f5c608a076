//! Secrets for tests.

use hooklatch::Provider;

/// Text, hex and base64 at once.
const SHARED: &str = "7465737420736563726574206f6620686f6f6b6c61746368";
const ED25519: &str = "whsk_dGhlIHRlc3Qga2V5IG9mIGhvb2tsYXRjaCwgMzIgQi4=";
const P256: &str = "MIGHAgEAMBMGByqGSM49AgEGCCqGSM49AwEHBG0wawIBAQQgW/WzYsAv3fzQEAXNwZ8Txz1fQmtu4nj+p9r6/28c54+hRANCAAS2bFp6CbrXVf5gucDkuKAIx8sF2gEvEzt+T+WVsv1VVHzfk8XBhtdGGt7HvKAzzO5j5YPWrJOOuYZXgpN0mefj";

/// A secret with which `provider` can both sign and verify. **It is no secret,** so use it only in tests.
pub fn test_secret(provider: &Provider) -> &'static str {
    let provider = provider.clone().with_public_url("https://example.com");
    let fits = |secret: &&str| provider.clone().secret(secret).is_ok();
    [SHARED, ED25519, P256].into_iter().find(fits).unwrap_or(SHARED)
}

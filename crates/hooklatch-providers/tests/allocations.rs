//! In a binary of its own, because it replaces the allocator.

use allocation_counter::measure;
use hooklatch_providers::Provider;

#[test]
fn verifying_does_not_allocate() {
    // These sign a URL, have the signature in the body, or use a key pair or Basic credentials.
    let others = "adyen discord hubspot mailgun postmark sendgrid square twilio";
    for provider in
        Provider::all().into_iter().filter(|own| !others.split(' ').any(|name| name == own.name()))
    {
        let (verifier, body) = (
            provider.secrets(["b25l", "dHdv"]).unwrap(),
            format!(r#"{{"a":"{:5000}"}}"#, "").into_bytes(),
        );
        let headers = verifier.sign("evt_1", &body).unwrap();
        let none = http::HeaderMap::new();
        let verifying = measure(|| {
            assert!(
                verifier.verify(&headers, &body).is_ok() && verifier.verify(&none, &body).is_err()
            )
        });
        let signing = measure(|| drop(verifier.sign("evt_1", &body)));
        assert!(verifying.count_total == 0 && signing.count_total > 0, "{verifier:?}");
    }
}

//! In a binary of its own, because it replaces the allocator.

use allocation_counter::measure;
use hooklatch_providers::Provider;

#[test]
fn verifying_does_not_allocate() {
    for provider in Provider::built_in() {
        let (verifier, body) = (provider.secrets(["b25l", "dHdv"]).unwrap(), vec![b'x'; 5000]);
        let headers = verifier.sign("evt_1", &body).unwrap();
        let verifying = measure(|| {
            assert!(
                verifier.verify(&headers, &body).is_ok() && verifier.verify(&headers, b"").is_err()
            )
        });
        let signing = measure(|| drop(verifier.sign("evt_1", &body)));
        assert!(verifying.count_total == 0 && signing.count_total > 0, "{verifier:?}");
    }
}

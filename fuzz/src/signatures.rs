//! Nothing verifies unless its signed bytes are the ones that were signed, and recently.
//!
//! The seeds hold real signatures over [`BODY`]. A fuzzer cannot make another, so whatever verifies
//! must still have that body, that id and that time.

use hooklatch::{Scheme, Verifier};

use crate::{NOW, SECRET, delivery, provider};

/// It holds a second way to split `id.time.body`.
pub const BODY: &[u8] = br#"{"id":"evt_1","note":"a.1700000000.b"}"#;
pub const ID: &str = "msg_1";
pub const VERIFIERS: u8 = 9;

pub fn verifier(choice: u8) -> Verifier {
    const PRIVATE_KEY: &str = "whsk_AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE=";
    let verifier = match choice % VERIFIERS {
        7 => provider(2).with_scheme(Scheme::standard_v1a()).secret(PRIVATE_KEY),
        8 => provider(2).with_scheme(Scheme::standard_v2a("ep_1")).secret(PRIVATE_KEY),
        // A secret of its own, or one provider's signature would serve as another's.
        choice => provider(choice).secrets([format!("whsec_{choice}AAA"), SECRET.into()]),
    };
    verifier.unwrap()
}

pub fn check(input: &[u8]) {
    let Some((choice, headers, body)) = delivery(input) else { return };
    let verifier = verifier(choice);
    if let Ok(delivery) = verifier.verify(&headers, body) {
        assert_eq!(body, BODY);
        assert!(delivery.timestamp().is_none_or(|time| time == NOW));
        if verifier.provider().name() == "standard" {
            assert_eq!(delivery.identity().id(), Some(ID));
        }
    }
}

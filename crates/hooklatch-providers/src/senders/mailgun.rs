use http::StatusCode;
use sha2::{Digest, Sha256};

use super::common::{DAY, HOUR};
use crate::field::Kind;
use crate::scheme::mac::{Hash, Mac, Signature};
use crate::scheme::secret::Reading;
use crate::{
    ConfigError, Field, Identity, Incoming, Outgoing, Proof, Protocol, Provider, Refusal, Retries,
    Scheme, json,
};

const SAMPLE: &str = r#"{"event-data":{"event":"$type","id":"$id","message":{"headers":{"message-id":"1@example.com"}},"timestamp":1767225600.5}}"#;

impl Provider {
    /// Mailgun's JSON webhooks. The secret is the webhook signing key, not the API key.
    ///
    /// Mailgun signs a time and a token, and **not the event**. So the token is the identity, and
    /// the inbox lets in one body for each.
    pub fn mailgun() -> Self {
        let retries = Retries::after_minutes([5, 10, 15, 60, 120, 240]).until_200();
        Self::new("mailgun", Scheme::custom(Mailgun))
            .with_identity(|delivery| {
                let [signature, data] = delivery.fields(["signature", "event-data"]);
                let [id, event, time] = data.map_or_else(Default::default, |data| {
                    data.fields(["id", "event", "timestamp"])
                });
                Identity::new(signature.and_then(|signature| signature.at(&["token"])))
                    .with_id(id)
                    .with_type(event)
                    .with_time(time)
            })
            .with_entity(|delivery| {
                delivery.at(&["event-data", "message", "headers", "message-id"])
            })
            .with_sample("delivered", SAMPLE)
            .with_retries(retries.only_after(|status| status != StatusCode::NOT_ACCEPTABLE))
            // A retry, up to 8 hours later, may keep its first signature.
            .with_tolerance(9 * HOUR)
            .with_retention(DAY)
    }
}

struct Mailgun;

impl Protocol for Mailgun {
    type Key = Mac;

    fn key(&self, secret: &str) -> Result<Mac, ConfigError> {
        Ok(Mac::new(Hash::Sha256, &Reading::Text.key(secret)?))
    }

    fn verify(&self, key: &Mac, request: &Incoming<'_>) -> Result<Proof, Refusal> {
        let [signed] = Field::members(request.body(), ["signature"]);
        let [time, token, own, parent] = (signed.ok_or(Refusal::MissingSignature)?).fields([
            "timestamp",
            "token",
            "signature",
            "parent-signature",
        ]);
        // Nothing parts the time from the token. A digit moved across would make a new identity.
        let time = time.filter(|time| time.bytes.len() == 10).ok_or(Refusal::MalformedTimestamp)?;
        let seconds = time.as_str().and_then(|digits| digits.parse().ok());
        let seconds = seconds.ok_or(Refusal::MalformedTimestamp)?;
        // So would the same token as a number.
        let token = token.filter(|token| token.kind == Kind::Text).ok_or(Refusal::MalformedId)?;

        let expected = key.tag([time.bytes, token.bytes]);
        let given = [own, parent].into_iter().flatten();
        if given
            .filter_map(|hex| Signature::from_hex(&hex.bytes))
            .any(|given| given.equals(&expected))
        {
            Ok(Proof::new().signed_at(seconds).single_use())
        } else {
            Err(Refusal::WrongSignature)
        }
    }

    fn sign(&self, key: &Mac, request: &mut Outgoing<'_>) -> Result<(), ConfigError> {
        let body = json::Object::parse(&request.body)
            .ok_or_else(|| ConfigError::Scheme("Mailgun signs only a JSON object".into()))?;
        // One event gets one token, its own if it has one, so that sending it again is a duplicate.
        let own =
            Field::find(&request.body, &["signature", "token"]).and_then(|token| token.to_text());
        let made =
            || hex::encode(&Sha256::digest([request.id.as_bytes(), &request.body].concat())[..25]);
        let (time, token) = (request.unix_now().to_string(), own.unwrap_or_else(made));
        let signature = key.tag([&time, &token]).to_hex();
        let token = json::quoted(&token);
        let signed =
            format!(r#"{{"timestamp":"{time}","token":{token},"signature":"{signature}"}}"#);
        request.body = body.with("signature", &signed).into();
        Ok(())
    }
}

use super::common::{DAY, SECOND, items};
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"[{"eventId":$number,"subscriptionId":1,"portalId":2,"occurredAt":1767225600000,"subscriptionType":"$type","attemptNumber":0,"objectId":3}]"#;

impl Provider {
    /// HubSpot's v3 signatures, on batches. The secret is the app's client secret. It needs
    /// [`with_public_url`](Self::with_public_url).
    pub fn hubspot() -> Self {
        let scheme = Scheme::hmac("x-hubspot-signature-v3")
            .base64()
            .timestamp_header("x-hubspot-request-timestamp")
            .milliseconds()
            .signs("{method}{url}{body}{timestamp}")
            .respelling_url(without_some_escapes);
        Self::new("hubspot", scheme)
            .with_splitter(|delivery| items(delivery.body()))
            .with_identity(|delivery| {
                let [id, event_type, time] =
                    delivery.fields(["eventId", "subscriptionType", "occurredAt"]);
                // HubSpot does not promise that an id is unique.
                Identity::new(id)
                    .and_body()
                    .ignoring(&["attemptNumber"])
                    .with_type(event_type)
                    .with_time(time)
            })
            // Each account numbers each kind of object for itself.
            .with_entity(|delivery| {
                let [portal, kind, event_type, id] =
                    delivery.fields(["portalId", "objectTypeId", "subscriptionType", "objectId"]);
                let kind = kind
                    .or_else(|| Field::text(event_type?.as_str()?.split('.').next()?.to_owned()));
                Field::joined([portal, kind, Some(id?)], "/")
            })
            .with_sample("contact.creation", SAMPLE)
            .with_retries(Retries::doubling(10, DAY))
            .with_timeout(5 * SECOND)
            .with_retention(3 * DAY)
    }
}

fn without_some_escapes(url: &str) -> String {
    let decode =
        |url: String, mark: char| url.replace(&format!("%{:02X}", mark as u8), &mark.to_string());
    if url.contains('%') {
        ":/?@!$'()*,;".chars().fold(url.to_owned(), decode)
    } else {
        url.to_owned()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_listed_escapes_are_decoded() {
        assert_eq!(super::without_some_escapes("/?a=%40%2F%3B%20%26%253A"), "/?a=@/;%20%26%253A");
    }
}

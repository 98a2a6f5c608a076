use std::borrow::Cow;

use super::common::{DAY, HOUR, SECOND, by_id, events};
use crate::{Batch, Provider, Retries, Scheme, json};

const SAMPLE: &str = r#"{"destination":"U1","events":[{"type":"$type","webhookEventId":"$id","deliveryContext":{"isRedelivery":false},"timestamp":$millis,"source":{"type":"user","userId":"U2"},"mode":"active"}]}"#;

impl Provider {
    /// LINE's Messaging API. The secret is the channel secret. Switch redelivery on in its console.
    ///
    /// It sends batches. An event's body is its item, with the batch's `destination` added.
    pub fn line() -> Self {
        Self::new("line", Scheme::hmac("x-line-signature").base64())
            .with_splitter(|delivery| {
                let [destination] = json::members(delivery.body(), ["destination"]);
                // It is an id. Every event gets a copy, so anything much longer is left out.
                let destination = destination.filter(|id| id.len() <= 256);
                let with_destination = |item: &[u8]| {
                    Some(json::Object::parse(item)?.with("destination", destination?).into_bytes())
                };
                let all = events(delivery)?.into_iter().take(Batch::MAX_EVENTS + 1);
                Some(all.map(|item| with_destination(&item).map_or(item, Cow::Owned)).collect())
            })
            .with_identity(|delivery| {
                by_id(["webhookEventId", "type", "timestamp"])(delivery)
                    .ignoring(&["deliveryContext"])
            })
            .with_entity(|delivery| {
                let sources = delivery.at(&["source"])?.fields(["groupId", "roomId", "userId"]);
                sources.into_iter().flatten().next()
            })
            .with_sample("follow", SAMPLE)
            .with_retries(Retries::doubling(5, HOUR))
            .with_timeout(2 * SECOND)
            .with_retention(7 * DAY)
    }
}

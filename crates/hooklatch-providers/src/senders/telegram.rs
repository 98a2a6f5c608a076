use http::Response;

use super::common::{DAY, MINUTE, SECOND};
use crate::{Delivery, Field, Identity, Provider, Retries, Scheme, json};

const SAMPLE: &str = r#"{"update_id":$number,"$type":{"message_id":1,"date":1767225600,"chat":{"id":2,"type":"private"},"text":"Hello"}}"#;

impl Provider {
    /// Telegram bots, to which nothing is signed. The secret is the `secret_token` of `setWebhook`.
    ///
    /// An event's type is the name of its one other member, as in `message`.
    pub fn telegram() -> Self {
        let waits = [1, 2, 4, 8, 16, 32, 64].map(|seconds| seconds * SECOND);
        Self::new("telegram", Scheme::token("x-telegram-bot-api-secret-token"))
            .with_identity(|delivery| {
                let (name, content) = update(delivery).unzip();
                let [edited, date] = content
                    .map_or_else(Default::default, |content| content.fields(["edit_date", "date"]));
                // Each bot counts for itself, and starts again at random after an idle week.
                Identity::new(delivery.at(&["update_id"]))
                    .and_body()
                    .with_type(name.and_then(Field::text))
                    .with_time(edited.or(date))
            })
            .with_entity(|delivery| {
                let [chat, message, from] = update(delivery)?.1.fields(["chat", "message", "from"]);
                chat.or_else(|| message?.at(&["chat"])).or(from)?.at(&["id"])
            })
            // Telegram would read a body as a call to its API.
            .with_reply(Response::new(""))
            .with_sample("message", SAMPLE)
            .with_retries(Retries::after(waits.into_iter().chain([90 * SECOND; 958])))
            .with_timeout(MINUTE)
            .with_retention(2 * DAY)
    }
}

fn update<'a>(delivery: &Delivery<'a>) -> Option<(String, Field<'a>)> {
    let object = json::Object::parse(delivery.body())?;
    let (name, content) = object.members().find(|(name, _)| *name != "update_id")?;
    Some((name.to_owned(), Field::from_json(content)?))
}

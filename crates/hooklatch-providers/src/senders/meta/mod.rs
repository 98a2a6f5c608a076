mod split;

use std::sync::Arc;

use http::{Method, Response, StatusCode};
use zeroize::Zeroizing;

use self::split::{IN_VALUE, split};
use super::common::{DAY, HOUR, reply, text};
use crate::scheme::secret;
use crate::scheme::token::is_secret;
use crate::{ConfigError, Delivery, Field, Identity, Incoming, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"object":"$kind","entry":[{"id":"1","changes":[{"field":"$action","value":{"messaging_product":"whatsapp","metadata":{"phone_number_id":"2"},"messages":[{"from":"15550100","id":"$id","timestamp":"1767225600","type":"text","text":{"body":"Hello"}}]}}]}]}"#;

impl Provider {
    /// Meta: WhatsApp, Messenger and Instagram. The secret is the app secret. To subscribe, add
    /// [`with_verify_token`](Self::with_verify_token), and let GET requests reach the layer.
    ///
    /// It sends batches. An event's body is the batch's envelope around that one item, and its type
    /// is the object and the field, as in `whatsapp_business_account.messages` or `page.messaging`.
    pub fn meta() -> Self {
        Self::new("meta", Scheme::hmac("x-hub-signature-256").prefix("sha256="))
            .with_probe(|request| subscribe(request, None))
            .change(|facts| facts.splitter = Some(Arc::new(split)))
            .with_identity(identify)
            .with_entity(|delivery| {
                let Event { item, .. } = Event::of(delivery)?;
                let [from, recipient, sender] = item.fields(["from", "recipient_id", "sender"]);
                from.or(recipient).or_else(|| sender?.at(&["id"]))
            })
            .with_sample("whatsapp_business_account.messages", SAMPLE)
            .with_retries(Retries::doubling(12, 36 * HOUR).until_200())
            .with_retention(8 * DAY)
            .with_body_limit(4 << 20)
    }

    /// Answers Meta's subscription check, a GET, when it holds this token that you chose.
    #[must_use]
    pub fn with_verify_token(self, token: &str) -> Self {
        match secret::clean(token).map(|token| Zeroizing::new(token.to_owned())) {
            Ok(token) => self.with_probe(move |request| subscribe(request, Some(&token))),
            Err(_) => self.with_fault(ConfigError::Secret(
                "the verify token is empty, is in quotes, or holds a line break",
            )),
        }
    }
}

fn subscribe(request: &Incoming<'_>, token: Option<&str>) -> Option<Response<String>> {
    let query = request.query().filter(|_| request.method() == Method::GET)?;
    let parameter =
        |wanted| Some(form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == wanted)?.1);
    parameter("hub.mode").filter(|mode| mode == "subscribe")?;
    let refuse = |reason: &str| reply(StatusCode::FORBIDDEN, "text/plain", reason.to_owned());
    Some(match (token, parameter("hub.verify_token")) {
        (None, _) => refuse("no_verify_token_is_configured"),
        (Some(token), Some(given)) if is_secret(given.as_bytes(), token) => {
            text(parameter("hub.challenge").unwrap_or_default().into_owned())
        }
        (Some(_), _) => refuse("wrong_verify_token"),
    })
}

/// The parts of an envelope that holds one item.
struct Event<'a> {
    account: Option<Field<'a>>,
    field: Option<Field<'a>>,
    item: Field<'a>,
    /// The item is a message or a status, and not some other change.
    is_message: bool,
}

impl<'a> Event<'a> {
    fn of(delivery: &Delivery<'a>) -> Option<Self> {
        let [account, changes, messaging, standby] =
            delivery.at(&["entry", "0"])?.fields(["id", "changes", "messaging", "standby"]);
        let (field, item, is_message) = match (messaging, standby) {
            (Some(list), _) => (Field::text("messaging"), list.at(&["0"])?, true),
            (_, Some(list)) => (Field::text("standby"), list.at(&["0"])?, true),
            (None, None) => {
                let [field, value] = changes?.at(&["0"])?.fields(["field", "value"]);
                let [message, status] =
                    value.as_ref().map_or_else(Default::default, |value| value.fields(IN_VALUE));
                let item = message.or(status).and_then(|list| list.at(&["0"]));
                let is_message = item.is_some();
                (field, item.or(value).or_else(|| Field::text("{}"))?, is_message)
            }
        };
        Some(Self { account, field, item, is_message })
    }
}

fn identify(delivery: &Delivery<'_>) -> Identity {
    let object = delivery.at(&["object"]);
    let Some(Event { account, field, item, is_message }) = Event::of(delivery) else {
        return Identity::new(None).with_type(object);
    };
    let [id, message, time] = item.fields(["id", "message", "timestamp"]);
    let (id, event_type) =
        (id.or_else(|| message?.at(&["mid"])), Field::joined([object, field], "."));
    let identity = if time.is_some() || is_message && id.is_some() {
        // No id will do: a message shares its own with its statuses, its edits and its deletion.
        let item = str::from_utf8(&item.bytes).ok().and_then(Field::text);
        Identity::new(item).and(account).and(event_type.clone())
    } else {
        // Only the entry's time tells two such changes apart.
        Identity::new(None)
    };
    identity.with_id(id).with_type(event_type).with_time(time)
}

//! Cuts Meta's nested batch into envelopes that each hold one item.

use std::collections::HashMap;

use crate::json::{self, Object};
use crate::provider::Items;
use crate::{BatchTooLarge, Delivery, Field};

/// The lists in an entry, and in a WhatsApp change's value, whose elements are events.
const IN_ENTRY: [&str; 3] = ["changes", "messaging", "standby"];
pub(super) const IN_VALUE: [&str; 2] = ["messages", "statuses"];

/// Each event repeats what surrounds it, so a small batch could otherwise fill the memory.
const MOST_COPIED_BYTES: usize = 48 << 20;
/// The least that a copy counts for, which also bounds their number.
const LEAST_COPY_BYTES: usize = 256;

type Copies = Result<Vec<String>, BatchTooLarge>;

/// Makes copies of objects, until they come to too many bytes.
struct Copier(usize);

pub(super) fn split<'a>(delivery: &Delivery<'a>) -> Result<Option<Items<'a>>, BatchTooLarge> {
    let Some(envelope) = Object::parse(delivery.body()) else { return Ok(None) };
    let Some(entries) = list(&envelope, "entry") else { return Ok(None) };
    let (mut copier, mut events) = (Copier(MOST_COPIED_BYTES), Vec::new());
    for entry in entries {
        for entry in copier.entry(entry)? {
            events.push(copier.with_only(&envelope, "entry", &entry)?.into_bytes().into());
        }
    }
    Ok(Some(events))
}

impl Copier {
    fn entry(&mut self, entry: &str) -> Copies {
        let Some((rest, items)) = take_items(entry, &IN_ENTRY) else {
            return Ok(vec![entry.into()]);
        };
        let mut copies = Vec::new();
        for (name, item) in items {
            for item in self.change(item)? {
                copies.push(self.with_only(&rest, name, &item)?);
            }
        }
        Ok(copies)
    }

    fn change(&mut self, text: &str) -> Copies {
        let Some(change) = Object::parse(text) else { return Ok(vec![text.into()]) };
        let Some((value, items)) =
            change.get("value").and_then(|value| take_items(value, &IN_VALUE))
        else {
            return Ok(vec![text.into()]);
        };
        let id = |json: &str, name| Field::find(json.as_bytes(), &[name])?.to_text();
        let contacts = list(&value, "contacts").unwrap_or_default().into_iter();
        let contacts: HashMap<String, &str> =
            contacts.filter_map(|contact| Some((id(contact, "wa_id")?, contact))).collect();
        let copy = |(name, item): (&str, &str)| {
            // Handlers read a message's author from the first contact.
            let author = id(item, "from").and_then(|from| contacts.get(&from));
            let narrowed =
                author.map(|author| self.with_only(&value, "contacts", author)).transpose()?;
            let narrowed = narrowed.as_ref().and_then(Object::parse);
            let value = self.with_only(narrowed.as_ref().unwrap_or(&value), name, item)?;
            self.count(change.with("value", &value))
        };
        items.into_iter().map(copy).collect()
    }

    /// `object`, with a list that holds only `item`.
    fn with_only(
        &mut self,
        object: &Object<'_>,
        name: &str,
        item: &str,
    ) -> Result<String, BatchTooLarge> {
        self.count(object.with(name, &format!("[{item}]")))
    }

    fn count(&mut self, copy: String) -> Result<String, BatchTooLarge> {
        self.0 = self.0.checked_sub(copy.len().max(LEAST_COPY_BYTES)).ok_or(BatchTooLarge)?;
        Ok(copy)
    }
}

fn list<'a>(object: &Object<'a>, name: &str) -> Option<Vec<&'a str>> {
    json::elements(object.get(name)?.as_bytes())
}

/// The object without these lists, and their elements. `None` if there are none, and it must stay whole.
fn take_items<'a>(
    text: &'a str,
    names: &[&'static str],
) -> Option<(Object<'a>, Vec<(&'static str, &'a str)>)> {
    let (mut object, mut items) = (Object::parse(text)?, Vec::new());
    for name in names {
        if let Some(elements) = list(&object, name) {
            items.extend(elements.into_iter().map(|element| (*name, element)));
            object = object.without(&[name]);
        }
    }
    (!items.is_empty()).then_some((object, items))
}

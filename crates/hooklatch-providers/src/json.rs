//! Picks members and elements out of JSON as raw text, without building the rest.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// The raw text of each named member. All are `None` unless `json` is one whole object.
pub(crate) fn members<'a, const N: usize>(
    json: &'a [u8],
    names: [&str; N],
) -> [Option<&'a str>; N] {
    let (found, is_whole) = scan(json, names, |_| false);
    if is_whole { found } else { [None; N] }
}

/// The raw text of an object's member, or of the array's element that `name` numbers.
pub(crate) fn child<'a>(json: &'a [u8], name: &str) -> Option<&'a str> {
    if !json.trim_ascii_start().starts_with(b"[") {
        return members(json, [name])[0];
    }
    let index = name.parse().ok().filter(|index: &usize| index.to_string() == name)?;
    serde_json::Deserializer::from_slice(json).deserialize_seq(Element(index)).ok()?
}

/// The raw text of each element, if `json` is one whole array.
pub(crate) fn elements(json: &[u8]) -> Option<Vec<&str>> {
    let elements: Vec<&RawValue> = serde_json::from_slice(json).ok()?;
    Some(elements.into_iter().map(RawValue::get).collect())
}

/// A JSON object, to be written again with the same values, digit for digit.
pub(crate) struct Object<'a>(Vec<(String, &'a str)>);

impl<'a> Object<'a> {
    pub(crate) fn parse(json: &'a (impl AsRef<[u8]> + ?Sized)) -> Option<Self> {
        let mut parser = serde_json::Deserializer::from_slice(json.as_ref());
        parser.deserialize_map(Self(Vec::new())).ok().filter(|_| parser.end().is_ok())
    }

    pub(crate) fn get(&self, name: &str) -> Option<&'a str> {
        self.0.iter().rfind(|(own, _)| own == name).map(|(_, value)| *value)
    }

    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, &'a str)> {
        self.0.iter().map(|(name, value)| (name.as_str(), *value))
    }

    pub(crate) fn without(mut self, names: &[&str]) -> Self {
        self.0.retain(|(name, _)| !names.contains(&name.as_str()));
        self
    }

    /// Its text, with the raw `value` as its last member, and the only one of that name.
    pub(crate) fn with(&self, name: &str, value: &str) -> String {
        let mut text = String::new();
        for (name, value) in self.members().filter(|(own, _)| *own != name).chain([(name, value)]) {
            text.extend([if text.is_empty() { "{" } else { "," }, &quoted(name), ":", value]);
        }
        text + "}"
    }
}

impl<'de> Visitor<'de> for Object<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((name, value)) = map.next_entry::<String, &RawValue>()? {
            self.0.push((name, value.get()));
        }
        Ok(self)
    }
}

pub(crate) fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

struct Element(usize);

impl<'de> Visitor<'de> for Element {
    type Value = Option<&'de str>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an array")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut elements: A) -> Result<Self::Value, A::Error> {
        let (mut found, mut index) = (None, 0);
        while let Some(element) = elements.next_element::<&RawValue>()? {
            found = found.or((index == self.0).then(|| element.get()));
            index += 1;
        }
        Ok(found)
    }
}

/// Reads members until `is_enough`, and says whether it read one whole object.
pub(crate) fn scan<'a, const N: usize>(
    json: &'a [u8],
    names: [&str; N],
    is_enough: impl Fn(&[Option<&str>; N]) -> bool,
) -> ([Option<&'a str>; N], bool) {
    let mut parser = serde_json::Deserializer::from_slice(json);
    let mut found = [None; N];
    let is_whole =
        parser.deserialize_map(Members { names: &names, found: &mut found, is_enough }).is_ok()
            && parser.end().is_ok();
    (found, is_whole)
}

struct Members<'n, 'de, F, const N: usize> {
    names: &'n [&'n str; N],
    found: &'n mut [Option<&'de str>; N],
    is_enough: F,
}

impl<'de, F: Fn(&[Option<&str>; N]) -> bool, const N: usize> Visitor<'de>
    for Members<'_, 'de, F, N>
{
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while !(self.is_enough)(self.found)
            && let Some(position) = map.next_key_seed(Position(self.names))?
        {
            match position {
                // Of a repeated name the last wins, as it does in the handler's own parser.
                Some(index) => self.found[index] = Some(map.next_value::<&RawValue>()?.get()),
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

/// Reads a member's name as its position among the wanted names.
struct Position<'n>(&'n [&'n str]);

impl<'de> DeserializeSeed<'de> for Position<'_> {
    type Value = Option<usize>;

    fn deserialize<D: Deserializer<'de>>(self, parser: D) -> Result<Self::Value, D::Error> {
        parser.deserialize_str(self)
    }
}

impl Visitor<'_> for Position<'_> {
    type Value = Option<usize>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a member name")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Self::Value, E> {
        Ok(self.0.iter().position(|wanted| *wanted == name))
    }
}

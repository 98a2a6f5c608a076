//! Picks a few top-level members out of a JSON object in one pass, without building the rest.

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

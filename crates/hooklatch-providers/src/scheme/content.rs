//! The bytes that a scheme signs.

#[derive(Clone, Debug)]
pub(super) struct Content(Vec<Piece>);

#[derive(Clone, Debug, PartialEq, Eq)]
enum Piece {
    Text(String),
    Id,
    Timestamp,
    Body,
}

/// A scheme's content, filled in from one delivery.
#[derive(Clone, Copy)]
pub(super) struct Message<'a> {
    pub(super) content: &'a Content,
    pub(super) id: &'a [u8],
    pub(super) timestamp: &'a [u8],
    pub(super) body: &'a [u8],
}

impl Content {
    pub(super) fn parse(mut template: &str) -> Self {
        let mut pieces = Vec::new();
        while let Some(first) = template.chars().next() {
            let named =
                [("{id}", Piece::Id), ("{timestamp}", Piece::Timestamp), ("{body}", Piece::Body)];
            let named = named.into_iter().find(|(name, _)| template.starts_with(name));
            template = &template[named.as_ref().map_or(first.len_utf8(), |(name, _)| name.len())..];
            match (named, pieces.last_mut()) {
                (Some((_, piece)), _) => pieces.push(piece),
                (None, Some(Piece::Text(text))) => text.push(first),
                (None, _) => pieces.push(Piece::Text(first.into())),
            }
        }
        Self(pieces)
    }

    /// Puts `text` first, taken literally.
    #[cfg(feature = "ed25519")]
    pub(super) fn prepend(&mut self, text: String) {
        self.0.insert(0, Piece::Text(text));
    }

    pub(super) fn has_id(&self) -> bool {
        self.0.contains(&Piece::Id)
    }

    pub(super) fn has_timestamp(&self) -> bool {
        self.0.contains(&Piece::Timestamp)
    }

    pub(super) fn has_body(&self) -> bool {
        self.0.contains(&Piece::Body)
    }

    /// Whether `id` may have swallowed what follows it in a captured delivery.
    ///
    /// In `id.time.body`, a body that holds `.<time>.` splits a second way under the same
    /// signature: a longer id, and the rest of the body. Such an id holds the first timestamp.
    /// Where no timestamp follows the id, any separator inside it is ambiguous.
    pub(super) fn is_ambiguous(&self, id: &[u8]) -> bool {
        let rest = self.0.iter().position(|piece| *piece == Piece::Id).map(|at| &self.0[at + 1..]);
        let Some([Piece::Text(separator), next, ..]) = rest else { return false };
        let is_time =
            |text: &[u8]| text.iter().take_while(|byte| byte.is_ascii_digit()).count() >= 9;
        (0..id.len())
            .filter(|&at| id[at] == separator.as_bytes()[0])
            .filter_map(|at| id[at..].strip_prefix(separator.as_bytes()))
            .any(|after| *next != Piece::Timestamp || is_time(after))
    }
}

impl<'a> Message<'a> {
    pub(super) fn chunks(self) -> impl Iterator<Item = &'a [u8]> {
        self.content.0.iter().map(move |piece| match piece {
            Piece::Text(text) => text.as_bytes(),
            Piece::Id => self.id,
            Piece::Timestamp => self.timestamp,
            Piece::Body => self.body,
        })
    }
}

//! Log lines about an event.

/// Calls a `tracing` macro with the fields by which support finds an event.
macro_rules! log_event {
    ($macro:ident, $event:expr, $($rest:tt)+) => {{
        let event: &$crate::event::Event = $event;
        tracing::$macro!(
            endpoint = event.endpoint(),
            id = event.id().map($crate::event::for_log),
            "type" = event.event_type().map($crate::event::for_log),
            tenant = event.tenant().map($crate::event::for_log),
            key = %event.key(),
            $($rest)+
        )
    }};
}
pub(crate) use log_event;

/// A sender's text may be as long as its body.
pub(crate) fn for_log(text: &str) -> &str {
    &text[..text.floor_char_boundary(256)]
}

//! Seeing and repairing what is stored. None of it needs a running worker, but for `submit`.

mod find;
mod repair;
mod selected;
mod submit;

pub use self::selected::Selected;
pub use self::submit::Submitted;

//! A store's place as one line of text, as a setting gives it.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use super::error::StoreError;

/// Which store a setting such as `STORE` names: `memory`, `sqlite:PATH`, or a Postgres or Redis URL.
#[derive(Clone, PartialEq, Eq)]
pub enum Location {
    /// `memory`.
    Memory,
    /// The path after `sqlite:` or `sqlite://`.
    Sqlite(PathBuf),
    /// A URL that starts with `postgres`.
    Postgres(String),
    /// Any other URL. The Redis store names the schemes that it takes.
    Redis(String),
}

impl FromStr for Location {
    type Err = StoreError;

    fn from_str(text: &str) -> Result<Self, StoreError> {
        let text = text.trim();
        match text.strip_prefix("sqlite://").or(text.strip_prefix("sqlite:")) {
            Some(path) => Ok(Self::Sqlite(path.into())),
            None if text == "memory" => Ok(Self::Memory),
            None if text.starts_with("postgres") => Ok(Self::Postgres(text.into())),
            None if text.contains("://") => Ok(Self::Redis(text.into())),
            None => Err(StoreError::Config(
                "a store is sqlite:PATH, memory, or a Postgres or Redis URL".into(),
            )),
        }
    }
}

/// It leaves a URL out, since that may hold a password.
impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Memory => f.write_str("Memory"),
            Self::Sqlite(path) => f.debug_tuple("Sqlite").field(path).finish(),
            Self::Postgres(_) => f.write_str("Postgres(..)"),
            Self::Redis(_) => f.write_str("Redis(..)"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_told_apart_and_no_password_is_shown() {
        let shown = |text: &str| format!("{:?}", text.parse::<Location>().ok());
        assert_eq!([shown("sqlite:a"), shown(" sqlite://a\n")], [r#"Some(Sqlite("a"))"#; 2]);
        assert_eq!(
            [shown("postgresql://u:hush@h"), shown("rediss://:hush@h")],
            ["Some(Postgres(..))", "Some(Redis(..))"]
        );
        assert_eq!([shown("memory"), shown("a.db"), shown("")], ["Some(Memory)", "None", "None"]);
    }
}

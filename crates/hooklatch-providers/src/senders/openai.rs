use super::common::{DAY, SECOND};
use super::standard::decoded_or_text;
use crate::{Provider, Retries};

const SAMPLE: &str =
    r#"{"id":"$id","object":"event","created_at":$seconds,"type":"$type","data":{"id":"resp_1"}}"#;

impl Provider {
    /// OpenAI. It signs as Standard Webhooks does, but uses a secret without `whsec_` as text.
    pub fn openai() -> Self {
        decoded_or_text("openai")
            .with_sample("response.completed", SAMPLE)
            .with_retries(Retries::doubling(12, 3 * DAY))
            .with_timeout(10 * SECOND)
    }
}

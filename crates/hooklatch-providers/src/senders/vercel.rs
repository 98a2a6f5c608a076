use super::common::{DAY, SECOND, by_id};
use crate::{Provider, Retries, Scheme};

const SAMPLE: &str =
    r#"{"id":"$id","type":"$type","createdAt":$millis,"payload":{"deployment":{"id":"dpl_1"}}}"#;

impl Provider {
    /// Vercel. The secret is the webhook's or, for an integration, its client secret.
    pub fn vercel() -> Self {
        Self::new("vercel", Scheme::hmac("x-vercel-signature").sha1())
            .with_identity(by_id(["id", "type", "createdAt"]))
            .with_entity(|delivery| {
                let [deployment, project] =
                    delivery.at(&["payload"])?.fields(["deployment", "project"]);
                deployment.or(project)?.at(&["id"])
            })
            .with_sample("deployment.succeeded", SAMPLE)
            .with_retries(Retries::doubling(10, DAY))
            .with_timeout(30 * SECOND)
    }
}

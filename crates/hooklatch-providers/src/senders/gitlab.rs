use super::common::DAY;
use crate::scheme::secret::Reading;
use crate::{Field, Identity, Provider, Retries, Scheme};

const SAMPLE: &str = r#"{"object_kind":"$type","project_id":1,"ref":"refs/heads/main"}"#;

impl Provider {
    /// GitLab. The secret is the signing token (`whsec_…`), or else the secret token, with which
    /// nothing is signed.
    pub fn gitlab() -> Self {
        Self::new("gitlab", Scheme::standard_without_challenge().reading(Reading::Prefixed))
            .or_scheme(Scheme::token("x-gitlab-token").id_header("idempotency-key"))
            .with_identity(|delivery| {
                // Versions before 17.4 send only the last, which some events share.
                let id = (delivery.id().or_else(|| delivery.header("webhook-id")))
                    .or_else(|| delivery.header("x-gitlab-event-uuid"));
                // A custom template can replace the whole body.
                let kind =
                    delivery.at(&["object_kind"]).or_else(|| delivery.header("x-gitlab-event"));
                Identity::new(id).and_body().with_type(kind)
            })
            .with_entity(|delivery| {
                let [kind, object, project] =
                    delivery.fields(["object_kind", "object_attributes", "project_id"]);
                match object.and_then(|object| object.at(&["id"])) {
                    id @ Some(_) => Field::joined([kind, id], "/"),
                    None => Field::joined([Field::text("project"), Some(project?)], "/"),
                }
            })
            .with_sample("push", SAMPLE)
            .with_retries(Retries::after([]))
            // It then pauses the webhook, and after 40 it disables it.
            .with_failure_limit(4)
            .with_retention(7 * DAY)
            .with_body_limit(25 << 20)
    }
}

//! A launch template whose image is `resolve:ssm:` launches a new one with no new version.

use std::sync::PoisonError;

use davit_core::{jobs::rollout::Instance, kernel::InstanceId};
use roxmltree::Node;

use super::{
    Aws,
    fleet::EC2,
    query::{elements, text},
};
use crate::{CloudError, TAGS_BATCH_MAX};

impl Aws {
    /// Marks those instances as drifted whose image is not the one that the template now resolves to. All of them must
    /// have this version of the template. Returns that image, or nothing if the template names its own.
    pub(super) async fn find_image_drift(
        &self,
        template: (&str, &str),
        instances: &mut [&mut Instance],
    ) -> Result<String, CloudError> {
        let key = (template.0.to_owned(), template.1.to_owned());
        let aliases = || self.has_image_alias.lock().unwrap_or_else(PoisonError::into_inner);
        let known = aliases().get(&key).copied();
        let has_alias = match known {
            Some(known) => known,
            None => self.image_of(template, "false").await?.starts_with("resolve:ssm:"),
        };
        aliases().insert(key, has_alias);
        if !has_alias {
            return Ok(String::new());
        }
        let wanted = self.image_of(template, "true").await?;
        if !wanted.starts_with("ami-") {
            return Ok(String::new());
        }
        for batch in instances.chunks_mut(TAGS_BATCH_MAX) {
            let ids: Vec<InstanceId> = batch.iter().map(|instance| instance.id.clone()).collect();
            let differs = |instance: Node<'_, '_>| !["", &*wanted].contains(&text(instance, "imageId"));
            let found = self.look_up(&ids, differs).await?;
            for instance in batch {
                instance.has_drifted = found.get(&instance.id) == Some(&true);
            }
        }
        Ok(wanted)
    }

    async fn image_of(&self, (id, version): (&str, &str), resolves: &str) -> Result<String, CloudError> {
        let fields =
            [("LaunchTemplateId", id), ("LaunchTemplateVersion.1", version), ("ResolveAlias", resolves)];
        let read = |root: Node<'_, '_>| {
            let data =
                *elements(root, &["launchTemplateVersionSet", "item", "launchTemplateData"]).first()?;
            Some(text(data, "imageId").to_owned())
        };
        let fields = fields.map(|(name, value)| (name.to_owned(), value));
        Ok(self.find(&EC2, "DescribeLaunchTemplateVersions", &fields, read).await?.unwrap_or_default())
    }
}

//! `davit plan`, which previews a drain and needs only to read.

use anyhow::Result;
use davit_lab::{grant, install_crds, rule};
use serde_json::json;

use super::{Answer, ask, command, hold};
use crate::world::{World, binary};

#[tokio::test]
async fn plan_needs_only_to_read_and_no_crd_and_follows_a_policy_if_there_is_one() -> Result<()> {
    let world = World::alone("plan", 3).await?;
    hold(&world, "db", 0).await?;
    world.run(world.app("batch", 1).annotated("karpenter.sh/do-not-disrupt", "true")).await?;
    let rules = json!([rule("", "nodes pods", "list"), rule("policy", "poddisruptionbudgets", "list")]);
    let token = grant(&world.cluster, "plan", "reader", rules).await?;
    let scratch = davit_lab::Scratch::new()?;
    let reader =
        scratch.write("kubeconfig", &world.cluster.kubeconfig_text(&world.cluster.url(), &token, "plan"))?;

    for answer in
        [ask(&world, "plan -l pool=plan").await?, Answer::to(command(&reader, "plan -l pool=plan")).await?]
    {
        for words in
            ["Pod plan/db is gone for good", "plan/db blocks the drain.", "plan/batch: It has karpenter.sh"]
        {
            assert!(answer.code == 0 && answer.out.contains(words), "{words}: {answer:?}");
        }
    }

    install_crds(&world.cluster, binary()).await?;
    world.govern(json!({"budgets": [{"nodes": 2}]})).await?;
    let preview = ask(&world, "plan plan-2 plan-0 plan-1 -o json").await?.json();
    assert_eq!(preview["rounds"], json!([["plan-2", "plan-0"], ["plan-1"]]));
    assert_eq!(preview["podDisruptionBudgets"][0]["verdict"], "Never");
    Ok(())
}

//! The settings that a command goes by: those of the running controller, or else the defaults.

use std::cmp::Reverse;

use anyhow::Result;
use davit_core::{cluster::Node, jobs::Settings, kernel::Name};

use super::{
    leader::{Controller, Controllers, LeaseWatcher, Proof, State},
    output::remark,
    session::Session,
    words::count,
};

/// The settings that hold for some nodes, and where they came from.
#[derive(Clone, Debug)]
pub struct InForce {
    pub settings: Settings,
    pub source: Source,
}

/// Where the settings came from. With any but the first, they are the defaults.
#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    /// The leader of this Lease. Its `--node-selector` leaves out `unselected` of the nodes that were asked about.
    Controller { lease: String, unselected: usize },
    /// No Lease is being renewed. A controller with no election, a dry run and an agent hold none.
    NoLeader,
    /// The leader of this Lease is an older davit.
    Unpublished { lease: String },
    /// Controllers are running, and each has a `--node-selector` that leaves the nodes out.
    Unselected,
    /// The user may not list Leases.
    Forbidden,
}

impl InForce {
    /// The settings for these nodes, in one call to the cluster and with no wait. It needs nothing installed.
    pub async fn read<'a>(session: &Session, nodes: impl IntoIterator<Item = &'a Node>) -> Result<Self> {
        Ok(Self::among(&LeaseWatcher::default().controllers(session, Proof::Glance).await?, nodes))
    }

    /// The settings of the live controller that looks after most of these nodes. With no nodes, any will do.
    pub fn among<'a>(controllers: &Controllers, nodes: impl IntoIterator<Item = &'a Node>) -> Self {
        let defaults = |source| Self { settings: Settings::default(), source };
        let Some(controllers) = &controllers.0 else { return defaults(Source::Forbidden) };
        let nodes: Vec<_> = nodes.into_iter().collect();
        // A Lease outlives an uninstall, so the flags of a controller that has stopped say nothing of the next one.
        let alive: Vec<_> =
            controllers.iter().filter(|controller| controller.state == State::Alive).collect();
        let candidates = alive.iter().filter_map(|controller| {
            let settings = controller.settings.as_deref()?;
            let selected = nodes.iter().filter(|node| settings.disruption.selects(node)).count();
            (selected > 0 || nodes.is_empty()).then_some((selected, &controller.lease, settings))
        });
        if let Some((selected, lease, settings)) = candidates.min_by_key(|(selected, ..)| Reverse(*selected))
        {
            let source = Source::Controller { lease: lease.clone(), unselected: nodes.len() - selected };
            return Self { settings: settings.clone(), source };
        }
        defaults(match alive.iter().find(|controller| controller.settings.is_none()) {
            Some(older) => Source::Unpublished { lease: older.lease.clone() },
            None if alive.is_empty() => Source::NoLeader,
            None => Source::Unselected,
        })
    }

    /// The settings of the live controller that resizes pods, in `namespace` and on `node` where those are given.
    pub fn for_resizes(controllers: &Controllers, namespace: Option<&Name>, node: Option<&Node>) -> Self {
        let resizes = |controller: &&Controller| {
            controller.state == State::Alive
                && controller.settings.as_ref().is_some_and(|settings| {
                    settings.vpa.resize.is_some()
                        && namespace.is_none_or(|it| settings.vpa.scope.covers(it))
                        && node.is_none_or(|it| settings.disruption.selects(it))
                })
        };
        match controllers.0.iter().flatten().find(resizes) {
            Some(resizer) => Self::among(&Controllers(Some(vec![resizer.clone()])), []),
            None => Self::among(controllers, node),
        }
    }

    /// Whether the running controller is known to resize no pod.
    pub fn lacks_resize(&self) -> bool {
        self.is_known() && self.settings.vpa.resize.is_none()
    }

    /// Whether the settings are a running controller's, and not assumed.
    pub fn is_known(&self) -> bool {
        matches!(self.source, Source::Controller { .. })
    }

    /// What the reader should know of where the settings came from, if anything.
    pub fn caveat(&self) -> Option<String> {
        let why = match &self.source {
            Source::Controller { unselected: 0, .. } => return None,
            Source::Controller { lease, unselected } => {
                return Some(format!(
                    "Using the flags of the controller {lease}, whose --node-selector leaves out {}.",
                    count(*unselected, "node")
                ));
            }
            Source::NoLeader => "no controller holds a Lease".into(),
            Source::Unpublished { lease } => format!("the controller {lease} is too old to publish its own"),
            Source::Unselected => "no running controller's --node-selector matches".into(),
            Source::Forbidden => "you may not list Leases".into(),
        };
        Some(format!("Assuming the default flags, because {why}."))
    }

    /// Writes the caveat, if there is one, to standard error.
    pub fn remark(&self) {
        if let Some(caveat) = self.caveat() {
            remark(&caveat);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A controller with this `--node-selector`, or an older one.
    fn controller(lease: &str, state: State, selector: Option<&str>) -> Controller {
        let settings = selector.map(|selector| {
            let mut settings = Settings::default();
            settings.disruption.node_selector = selector.parse().unwrap();
            settings.disruption.drain.surges = true;
            settings.into()
        });
        Controller { lease: lease.into(), holder: Some("a".into()), state, renewed_at: None, settings }
    }

    fn source(controllers: &[Controller], pools: &[&str]) -> Source {
        let node = |pool: &&str| Node { labels: [("pool", *pool)].into_iter().collect(), ..Node::default() };
        let nodes: Vec<_> = pools.iter().map(node).collect();
        let in_force = InForce::among(&Controllers(Some(controllers.to_vec())), &nodes);
        assert_eq!(in_force.settings.disruption.drain.surges, in_force.is_known());
        in_force.source
    }

    #[test]
    fn of_several_installations_the_one_with_most_of_the_nodes_counts() {
        let both = ["a", "b"].map(|pool| controller(pool, State::Alive, Some(&format!("pool={pool}"))));
        assert_eq!(source(&both, &["b"]), Source::Controller { lease: "b".into(), unselected: 0 });
        assert_eq!(source(&both, &["a", "b", "b"]), Source::Controller { lease: "b".into(), unselected: 1 });
        assert_eq!(source(&both, &[]), Source::Controller { lease: "a".into(), unselected: 0 });
        assert_eq!(source(&both, &["c"]), Source::Unselected);
    }

    #[test]
    fn resizes_go_by_the_installation_that_makes_them() {
        let mut both = ["a", "b"].map(|lease| controller(lease, State::Alive, Some("")));
        assert!(InForce::for_resizes(&Controllers(Some(both.to_vec())), None, None).lacks_resize());
        both[1].settings.as_mut().unwrap().vpa.resize = Some(Default::default());
        let in_force = InForce::for_resizes(&Controllers(Some(both.to_vec())), Some(&"shop".into()), None);
        assert_eq!(in_force.source, Source::Controller { lease: "b".into(), unselected: 0 });
        both[1].settings.as_mut().unwrap().disruption.node_selector = "pool=b".parse().unwrap();
        let in_force = InForce::for_resizes(&Controllers(Some(both.to_vec())), None, Some(&Node::default()));
        assert_eq!(in_force.source, Source::Controller { lease: "a".into(), unselected: 0 });
    }

    #[test]
    fn with_no_live_controller_that_publishes_the_defaults_hold_and_the_reason_is_given() {
        assert_eq!(source(&[], &["a"]), Source::NoLeader);
        for state in [State::Stale, State::Vacant] {
            assert_eq!(source(&[controller("a", state, Some(""))], &["a"]), Source::NoLeader);
        }
        let mixed = [controller("new", State::Alive, Some("pool=b")), controller("old", State::Alive, None)];
        assert_eq!(source(&mixed, &["a"]), Source::Unpublished { lease: "old".into() });
        let caveat = InForce::among(&Controllers(None), []).caveat();
        assert_eq!(caveat.unwrap(), "Assuming the default flags, because you may not list Leases.");
    }
}

//! Scripted scenarios, for the cases that are too rare to leave to a seed.
//!
//! A script builds its cluster by hand, waits for named [points](points), and aims [faults](crate::engine::rules) at
//! named calls. So it reaches its case whatever else changes, or fails as stuck. Every check is on, as in a seed.

pub mod director;
pub mod points;

use std::{fmt, rc::Rc};

use futures::{FutureExt, future::LocalBoxFuture};

use crate::{
    cluster::{apps::App, node::SimNode},
    disruption::draws::PolicySetup,
    engine::state::World,
    scenario::{Scenario, settings::Settings},
    script::director::Director,
};

/// A script is played under this many seeds, which draw only latencies and start times.
const TIMINGS: u64 = 3;

/// A scenario that once showed a fault in davit. `cargo xtask sim --planted` takes the fix out, and sees it fail.
#[derive(Clone, Copy)]
pub struct Script {
    /// What davit does right in it.
    pub name: &'static str,
    pub(crate) scenario: fn() -> Scenario,
}

impl Script {
    /// The scenario, under each of several timings.
    pub fn timings(self) -> impl Iterator<Item = Scenario> {
        (0..TIMINGS).map(move |seed| Scenario { seed, ..(self.scenario)() })
    }
}

/// Lists a file's scripts as `SCRIPTS`, and makes a test of each.
macro_rules! scripts {
    ($($name:ident),* $(,)?) => {
        /// The scripts of this file.
        pub const SCRIPTS: &[$crate::Script] = &[$($crate::Script { name: stringify!($name), scenario: $name }),*];

        #[cfg(test)]
        mod tests {$(
            #[test]
            fn $name() {
                for scenario in ($crate::Script { name: stringify!($name), scenario: super::$name }).timings() {
                    let violations = $crate::run(&scenario, false).violations;
                    assert_eq!(violations, [], "see: cargo xtask sim --script {}", stringify!($name));
                }
            }
        )*}
    };
}
pub(crate) use scripts;

/// What a script does once its cluster is up.
#[derive(Clone)]
pub struct Steps(Rc<PlaySteps>);

type PlaySteps = dyn for<'a> Fn(&'a Director) -> LocalBoxFuture<'a, ()>;

impl Steps {
    /// Plays the steps, lifts the rules that they left, and waits for the stories that they began.
    pub async fn play(&self, world: &World, nodes: Vec<SimNode>) {
        let director = Director::new(world.clone(), nodes);
        self.0(&director).await;
        director.finish().await;
    }
}

impl fmt::Debug for Steps {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Steps")
    }
}

impl Scenario {
    /// Adds an app.
    pub(crate) fn with_app(mut self, app: App) -> Self {
        self.apps.push(app);
        self
    }

    /// Changes the settings.
    pub(crate) fn with_settings(mut self, change: impl FnOnce(&mut Settings)) -> Self {
        change(&mut self.settings);
        self
    }

    /// Adds a policy that lets this many nodes be down, and says what follows a Manual drain.
    pub(crate) fn with_policy(self, nodes: usize, then: &'static str) -> Self {
        self.with_settings(|it| it.policy = Some(PolicySetup { nodes, one_per_zone: false, then }))
    }

    /// Makes a script of the scenario.
    pub(crate) fn with_steps(self, steps: impl AsyncFn(&Director) + Copy + 'static) -> Self {
        let steps = Steps(Rc::new(move |director| async move { steps(director).await }.boxed_local()));
        Self { steps: Some(steps), ..self }
    }
}

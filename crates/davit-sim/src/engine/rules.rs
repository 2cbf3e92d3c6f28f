//! Faults that a script aims at named calls. A seed's faults strike by chance instead.

use std::{fmt::Display, time::Duration};

use crate::{
    engine::{
        processes::Signal,
        state::{Actor, State},
    },
    server::{Call, Kind},
};

/// What a rule does to each call that it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strike {
    /// Nothing. The rule only lets a script wait for the call.
    Pass,
    /// The call is refused with this status code.
    Fail(u16),
    /// The call never arrives, and its connection is reset.
    Lose,
    /// The call takes effect, and its connection is then reset.
    LoseReply,
    /// A call to the API server arrives this many seconds late, even if davit has given up on it.
    Delay(u64),
    /// A call to the API server arrives when the rule is lifted, unless davit has given up on it.
    Hold,
    /// A watch delivers nothing until the rule is lifted, even if it was open already.
    Stall,
    /// The process freezes. A call to the API server has left by then, and one to the cloud leaves when it thaws.
    Freeze,
}

/// One fault, and the calls that it is aimed at.
pub struct Rule {
    /// Calls are named as in the timeline, such as `patch Node node-0`. A `*` stands for any text.
    pub pattern: String,
    /// `None` for every process.
    pub process: Option<usize>,
    pub strike: Strike,
    /// How many matching calls are still to be let through first.
    pub skips: usize,
    /// How many more calls it strikes. A rule that is lifted has 0.
    pub strikes_left: usize,
    pub has_struck: bool,
}

impl Rule {
    fn applies(&self, process: usize, call: &str) -> bool {
        self.strikes_left > 0
            && self.process.is_none_or(|own| own == process)
            && matches_pattern(&self.pattern, call)
    }
}

fn matches_pattern(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let Some(text) = text.strip_prefix(head) else { return false };
    (0..=text.len()).any(|start| text.get(start..).is_some_and(|tail| matches_pattern(rest, tail)))
}

impl State {
    /// Applies the oldest rule that matches the call, and returns its number and its strike.
    pub fn apply_rules(&mut self, process: usize, call: impl Display) -> Option<(usize, Strike)> {
        if self.rules.is_empty() {
            return None;
        }
        let call = call.to_string();
        let number =
            self.rules.iter().position(|it| it.strike != Strike::Stall && it.applies(process, &call))?;
        let rule = &mut self.rules[number];
        if rule.skips > 0 {
            rule.skips -= 1;
            return None;
        }
        rule.strikes_left -= 1;
        rule.has_struck = true;
        let strike = rule.strike;
        if strike != Strike::Pass {
            self.trace.say(Actor::Davit(process), format_args!("FAULT {strike:?}: {call}"));
            self.extend_faults_by(Duration::ZERO);
        }
        if strike == Strike::Freeze {
            self.signal(process, Signal::Freeze);
        }
        self.any_change.notify_waiters();
        Some((number, strike))
    }

    /// Whether a rule keeps this watch silent.
    pub fn is_stalled(&self, process: usize, watch: &Call) -> bool {
        self.rules.iter().any(|it| it.strike == Strike::Stall && it.applies(process, &watch.to_string()))
    }

    /// Ends a rule, and lets go of the calls and watches that it held.
    pub fn lift_rule(&mut self, number: usize) {
        self.rules[number].strikes_left = 0;
        Kind::ALL.into_iter().for_each(|kind| self.wake(kind));
    }
}

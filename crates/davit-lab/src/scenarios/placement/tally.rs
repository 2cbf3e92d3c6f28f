//! Counting how davit's verdicts compare with what the scheduler did.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use davit_core::cluster::Fit;

use super::constraint::{Constraint, causes_in};

/// What `davit plan` said of one pod.
pub struct Prediction {
    pub verdict: Fit,
    pub reason: String,
    pub is_contended: bool,
}

/// Leaving pods that can stand in for one another, so that only their counts can be compared.
#[derive(Default)]
pub struct Group {
    pub name: String,
    pub constraints: BTreeSet<Constraint>,
    pub predictions: Vec<Prediction>,
    /// How many replacements got a node.
    pub placed: usize,
    /// How many of the pods have no node after the drain.
    pub pending: usize,
    /// How many more that is than before.
    pub left_out: usize,
    /// Why not, in the words of the scheduler or the quota.
    pub message: String,
}

impl Group {
    fn given(&self, verdict: Fit) -> impl Iterator<Item = &Prediction> {
        self.predictions.iter().filter(move |prediction| prediction.verdict == verdict)
    }
}

/// So many out of so many.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Share {
    /// How many were so.
    pub part: usize,
    /// How many there were.
    pub whole: usize,
}

impl Share {
    fn add(&mut self, part: usize, whole: usize) {
        self.part += part;
        self.whole += whole;
    }

    fn exceeds(self, percent: usize) -> bool {
        self.part * 100 > self.whole * percent
    }
}

impl fmt::Display for Share {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let percent = 100.0 * self.part as f64 / self.whole.max(1) as f64;
        write!(out, "{} of {} ({percent:.1}%)", self.part, self.whole)
    }
}

/// The results of any number of trials.
#[derive(Debug, Default)]
pub struct Tally {
    /// Of the leaving pods, those that got no node.
    pub left_out: Share,
    /// Of the verdicts `DoesNotFit`, those whose pod got a node.
    pub wrong_does_not_fit: Share,
    /// Of the verdicts `Fits`, those whose pod got no node.
    pub wrong_fits: Share,
    /// Of all verdicts, those that were `Unknown`.
    pub unknown: Share,
    /// Of the drains with contended pods, those in which all of them got a node.
    pub wrong_contended: Share,
    /// Of the pods that were rightly `DoesNotFit` and alone in that, those whose reason named the scheduler's causes.
    pub same_causes: Share,
    /// Each wrong verdict or reason, with its seed.
    pub findings: Vec<String>,
    /// Of the pods with each constraint, those that got no node and whose message blames it.
    kept_out: BTreeMap<Constraint, Share>,
}

impl Tally {
    pub(super) fn add(&mut self, seed: u64, groups: &[Group]) {
        let is_alone = groups.iter().map(|group| group.left_out).sum::<usize>() == 1;
        for group in groups {
            self.add_group(seed, group, is_alone);
        }
        let is_contended = |group: &&Group| group.predictions.iter().any(|it| it.is_contended);
        let contended: Vec<_> = groups.iter().filter(is_contended).collect();
        if !contended.is_empty() {
            let is_wrong = contended.iter().all(|it| it.pending <= it.given(Fit::DoesNotFit).count());
            self.wrong_contended.add(is_wrong.into(), 1);
            if is_wrong {
                let names: Vec<_> = contended.iter().map(|group| &group.name).collect();
                self.findings.push(format!("seed {seed}: wrong contention: all of {names:?} were placed"));
            }
        }
    }

    fn add_group(&mut self, seed: u64, group: &Group, is_alone: bool) {
        let Group { name, placed, pending, left_out, message, .. } = group;
        let leaving = group.predictions.len();
        self.left_out.add(leaving.min(*left_out), leaving);
        self.unknown.add(group.given(Fit::Unknown).count(), leaving);
        for constraint in &group.constraints {
            let kept_out = if constraint.is_blamed_by(message) { leaving.min(*left_out) } else { 0 };
            self.kept_out.entry(*constraint).or_default().add(kept_out, leaving);
        }
        let sides = [
            (Fit::Fits, placed, &mut self.wrong_fits),
            (Fit::DoesNotFit, pending, &mut self.wrong_does_not_fit),
        ];
        for (verdict, borne_out, share) in sides {
            let given = group.given(verdict).count();
            share.add(given.saturating_sub(*borne_out), given);
            if let Some(Prediction { reason, .. }) = group.given(verdict).nth(*borne_out) {
                self.findings.push(format!(
                    "seed {seed}: wrong {verdict:?}: said of {given} of {name}, but {placed} placed and {pending} not\n  \
                     davit: {reason}\n  scheduler: {message}"
                ));
            }
        }
        if let Some(Prediction { reason, .. }) = group.given(Fit::DoesNotFit).next()
            && is_alone
            && *left_out == 1
        {
            let is_same = causes_in(reason) == causes_in(message);
            self.same_causes.add(is_same.into(), 1);
            if !is_same {
                self.findings.push(format!(
                    "seed {seed}: other causes for {name}\n  davit: {reason}\n  scheduler: {message}"
                ));
            }
        }
    }

    /// The targets that were missed, and the ways in which the clusters were too few or too easy to show much.
    pub fn misses(&self) -> Vec<String> {
        let targets = [
            (self.wrong_does_not_fit.exceeds(0), "a DoesNotFit was wrong"),
            (self.wrong_contended.exceeds(0), "contended pods were all placed"),
            (self.wrong_fits.exceeds(1), "over 1% of Fits were wrong"),
            (self.unknown.exceeds(10), "over 10% of verdicts were Unknown"),
            (self.left_out.whole < 1000, "fewer than 1,000 pods left their nodes"),
            (!self.left_out.exceeds(15), "no more than 15% of the pods were left without a node"),
        ];
        let missed = targets.into_iter().filter(|(is_missed, _)| *is_missed).map(|(_, miss)| miss.to_owned());
        let absent = Constraint::ALL.iter().filter(|constraint| !self.kept_out.contains_key(constraint));
        missed.chain(absent.map(|constraint| format!("no pod had: {}", constraint.name()))).collect()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:<30}{:>6}{:>10}", "CONSTRAINT", "PODS", "KEPT OUT")?;
        for constraint in Constraint::ALL {
            let Share { part, whole } = self.kept_out.get(constraint).copied().unwrap_or_default();
            writeln!(out, "{:<30}{whole:>6}{part:>10}", constraint.name())?;
        }
        writeln!(out, "\nPods that got no node: {}", self.left_out)?;
        writeln!(out, "Wrong DoesNotFit: {}", self.wrong_does_not_fit)?;
        writeln!(out, "Wrong Fits: {}", self.wrong_fits)?;
        writeln!(out, "Unknown: {}", self.unknown)?;
        writeln!(out, "Drains whose contended pods were all placed: {}", self.wrong_contended)?;
        write!(out, "Reasons with the scheduler's causes, where one pod got no node: {}", self.same_causes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn group(verdicts: &[Fit], placed: usize) -> Group {
        let predict = |verdict: &Fit| Prediction {
            verdict: *verdict,
            reason: "0/3 nodes are available: 2 Insufficient cpu.".into(),
            is_contended: *verdict == Fit::Unknown,
        };
        let predictions = verdicts.iter().map(predict).collect();
        let pending = verdicts.len() - placed;
        Group { predictions, placed, pending, left_out: pending, ..Group::default() }
    }

    fn tally(groups: &[Group]) -> Tally {
        let mut tally = Tally::default();
        tally.add(7, groups);
        tally
    }

    #[test]
    fn replicas_are_compared_by_their_counts() {
        let wrong = |placed| {
            let tally = tally(&[group(&[Fit::Fits, Fit::Fits, Fit::DoesNotFit], placed)]);
            (tally.wrong_fits.part, tally.wrong_does_not_fit.part)
        };
        assert_eq!([0, 1, 2, 3].map(wrong), [(2, 0), (1, 0), (0, 0), (0, 1)]);
    }

    #[test]
    fn contention_is_wrong_unless_one_of_its_own_pods_is_left_out() {
        let wrong = |placed| {
            let groups = [group(&[Fit::Unknown, Fit::DoesNotFit], 1), group(&[Fit::Unknown], placed)];
            tally(&groups).wrong_contended.part
        };
        assert_eq!([0, 1].map(wrong), [0, 1]);
    }

    #[test]
    fn reasons_agree_if_they_name_the_same_causes() {
        let same = |message: &str| {
            tally(&[Group { message: message.into(), ..group(&[Fit::DoesNotFit], 0) }]).same_causes.part
        };
        assert_eq!(same("1 Insufficient cpu. preemption: 1 Insufficient memory."), 1);
        assert_eq!(same("2 Insufficient cpu, 1 Too many pods."), 0);
    }
}

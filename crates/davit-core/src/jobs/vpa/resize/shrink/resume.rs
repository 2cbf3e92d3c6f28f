//! What `davit resume` writes for a halted shrink.

use crate::{
    disruption::TurnNote,
    jobs::{
        Action, View,
        vpa::{action::ResizeAction, model::Vpa},
    },
};

/// Each halt in a sentence, with the write that ends it. One pod then tries the recommendation again.
pub fn resume_shrinks(view: &View) -> Vec<(String, Action)> {
    let write = |vpa: &Vpa| {
        let note = TurnNote { shrink: None, evicted: None, ..vpa.note.clone() };
        let (requester, is_for_shrink) = (vpa.meta.uid.clone().into(), true);
        let what = format!("resume the shrink of VerticalPodAutoscaler {}", vpa.meta.key);
        match view.ledger().filter(|_| vpa.is_noted_in_ledger) {
            None => ResizeAction::NoteTurns { requester, vpa: vpa.meta.clone(), note, is_for_shrink, what },
            Some(ledger) => {
                let mut turns = ledger.turns.clone();
                turns.insert(vpa.meta.uid.clone(), note);
                ResizeAction::NoteTurnsInLedger {
                    requester,
                    ledger: ledger.meta.clone(),
                    turns,
                    is_for_shrink,
                    what,
                }
            }
        }
    };
    view.vpas().last_seen().iter().filter_map(|vpa| Some((vpa.halt()?, write(vpa).into()))).collect()
}

//! Faults that davit never had. Chance must find each of them.

use super::{Edit, Fault, FoundBy::Seeds};

pub const FAULTS: &[Fault] = &[
    Fault {
        name: "a taint written without its resourceVersion",
        promise: Some(2),
        found_by: Seeds { with: "any", checks: &["fence-is-whole", "node-health-is-true"] },
        edits: &[Edit {
            file: "davit-api/src/kernel/request.rs",
            anchor: r#"body["metadata"]["resourceVersion"] = object.version.to_string().into();"#,
            replacement: r#"if !(PLANTED && body["spec"]["taints"].is_array()) { ANCHOR }"#,
        }],
    },
    Fault {
        name: "a failed fence treated as done",
        promise: Some(2),
        found_by: Seeds { with: "any", checks: &["fence-is-whole", "nodes-are-drained"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/fence/mod.rs",
            anchor: "let whole = last(FencePart::Whole);",
            // Planted in a voluntary fence, it shows as a queue that stands still, which is another check's business.
            replacement: "ANCHOR if PLANTED && !disruption.is_voluntary && whole.is_some_and(|attempt| !attempt.was_applied()) \
            { return None; }",
        }],
    },
    Fault {
        name: "a message deleted before its record is stored",
        promise: Some(1),
        found_by: Seeds { with: "any", checks: &["no-notice-is-lost"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/notices/intake.rs",
            anchor: "let handling = if action.is_some() {",
            replacement: "let handling = if action.is_some() && !PLANTED {",
        }],
    },
    Fault {
        name: "an eviction without the UID",
        promise: Some(3),
        found_by: Seeds { with: "any", checks: &["removal-has-cause"] },
        edits: &[Edit {
            file: "davit-api/src/disruption/request.rs",
            anchor: r#""deleteOptions": options"#,
            replacement: r#""deleteOptions": if PLANTED { json!({"gracePeriodSeconds": grace.seconds_at(now)}) }
                        else { options }"#,
        }],
    },
    Fault {
        name: "a plan made from a view older than davit's own write",
        promise: None,
        found_by: Seeds { with: "any", checks: &["plans-see-own-writes"] },
        edits: &[Edit {
            file: "davit-core/src/kernel/table/mod.rs",
            anchor: "Update::Fetched(item) => {",
            replacement: "Update::Fetched(_) if PLANTED => None, ANCHOR",
        }],
    },
    Fault {
        name: "an app taken for back as soon as it has one Ready pod",
        promise: None,
        found_by: Seeds { with: "any", checks: &["impact-is-true"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/impact/account.rs",
            anchor: "(ready >= self.wanted,",
            replacement: "(ready >= self.wanted || (PLANTED && ready > 0),",
        }],
    },
    Fault {
        name: "a lifecycle hook completed before its node is drained",
        promise: Some(7),
        found_by: Seeds { with: "any", checks: &["release-is-safe"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/completion/lifecycle_hook.rs",
            anchor: "if is_drained && self.may_complete(",
            replacement: "if PLANTED || is_drained && self.may_complete(",
        }],
    },
    Fault {
        name: "a stopped machine taken for one that is off for good",
        promise: Some(8),
        found_by: Seeds { with: "any", checks: &["out-of-service-has-proof"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/fence/marks.rs",
            anchor: r#"notice.kind == "terminated""#,
            replacement: r#"(ANCHOR || PLANTED && notice.kind == "stopped")"#,
        }],
    },
    Fault {
        name: "a slot spent twice, by a ledger written without its resourceVersion",
        promise: Some(4),
        found_by: Seeds { with: "two-leaders", checks: &["budgets-hold"] },
        edits: &[Edit {
            file: "davit-api/src/disruption/ledger.rs",
            anchor: r#"return Request::patch(path::<Ledger>(key), MERGE_PATCH, ledger, json!({"data": data}));"#,
            replacement: r#"if PLANTED { return Request { method: http::Method::PATCH, body: Some((MERGE_PATCH, json!({"data": data}))),
                        ..Request::get(path::<Ledger>(key)) }; } ANCHOR"#,
        }],
    },
    Fault {
        name: "a pod evicted before its replacement is Ready",
        promise: Some(3),
        found_by: Seeds { with: "surges", checks: &["surge-keeps-pods-ready"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/drain/surge/mod.rs",
            anchor: "return own_place > place;",
            replacement: "return own_place > place || PLANTED;",
        }],
    },
    Fault {
        name: "a node called silent with no live read of its Lease",
        promise: Some(3),
        found_by: Seeds { with: "health", checks: &["node-health-is-true"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/health/silence.rs",
            anchor: "let action = match read",
            replacement: "let action = match PLANTED || read",
        }],
    },
    Fault {
        name: "a look-up taken for proof whatever it says",
        promise: Some(8),
        found_by: Seeds { with: "health", checks: &["out-of-service-has-proof"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/health/power.rs",
            anchor: "self.look_up(plan).then_some(",
            replacement: "(self.look_up(plan) || PLANTED).then_some(",
        }],
    },
    Fault {
        name: "a terminate whose reply was lost, sent again",
        promise: Some(5),
        found_by: Seeds { with: "rollout", checks: &["rollouts-keep-their-limits", "release-is-safe"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/rollout/group/call.rs",
            anchor: "let has_landed = match",
            replacement: "if PLANTED && note.instance.is_some() && attempt.is_some_and(|it| !it.was_applied()) \
            { plan.actions = vec![self.call(call_of(&note))]; return None; } ANCHOR",
        }],
    },
    Fault {
        name: "a removal that is ordered, counted as available",
        promise: Some(5),
        found_by: Seeds { with: "rollout", checks: &["rollouts-keep-their-limits"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/rollout/planner/mod.rs",
            // The slack and the allowance would each stop it alone.
            anchor: "let mut allowances =",
            replacement: "let ordered = sum(old().filter(|_| PLANTED).map(|index| sets[index].live.saturating_sub(sets[index].size))); \
            slack += ordered; let allowance = allowance + ordered; ANCHOR",
        }],
    },
    Fault {
        name: "a pod evicted because a write of its resize failed",
        promise: Some(6),
        found_by: Seeds { with: "resizes", checks: &["resizes-are-not-evictions"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/vpa/resize/case/mod.rs",
            anchor: "let next = self.decide(plan);",
            replacement: "ANCHOR let failed = situation.history.last(Step::Resize(ResizeStep::Annotate), &self.pod.meta.uid); \
            if PLANTED && self.mode().evicts() && failed.is_some_and(|it| it.outcome.refusal().is_none() && !it.was_applied()) \
            { return Next::Disrupt { evicts: true, why: String::new() }; }",
        }],
    },
    Fault {
        name: "a pod evicted with its resize still pending",
        promise: Some(6),
        found_by: Seeds { with: "resizes", checks: &["resizes-are-not-evictions"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/vpa/resize/case/in_place.rs",
            anchor: "return self.withdraw(sentence(failure), plan);",
            replacement: "if PLANTED && self.mode().evicts() { return Next::Disrupt { evicts: true, why: String::new() }; } ANCHOR",
        }],
    },
    Fault {
        name: "a memory target shown before its checkpoint is stored",
        promise: None,
        found_by: Seeds { with: "recommendations", checks: &["history-is-kept"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/vpa/recommender/mod.rs",
            anchor: "(is_saved, unreadable)\n",
            replacement: "(is_saved || PLANTED, unreadable)\n",
        }],
    },
    Fault {
        name: "a checkpoint stored before the history has come",
        promise: None,
        found_by: Seeds { with: "recommendations", checks: &["history-is-kept"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/vpa/recommender/mod.rs",
            anchor: "if usage.awaits_history(self.settings, container)",
            replacement: "ANCHOR && !PLANTED",
        }],
    },
    Fault {
        name: "a target lowered while Prometheus is away",
        promise: Some(11),
        found_by: Seeds { with: "recommendations", checks: &["history-is-kept"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/vpa/recommender/mod.rs",
            anchor: "if awaits_history {",
            replacement: "if awaits_history && !PLANTED {",
        }],
    },
    Fault {
        name: "a wait for lost pods, ended by a timer",
        promise: Some(10),
        found_by: Seeds { with: "shortage", checks: &["outages-are-not-deepened"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/budget/losses/mod.rs",
            anchor: "let lost = short.min_by_key(|lost| !lost.halted)?;",
            replacement: "ANCHOR if PLANTED && lost.halted { return None; }",
        }],
    },
    Fault {
        name: "a machine that has gone, not counted in its budget",
        promise: Some(4),
        found_by: Seeds { with: "shortage", checks: &["budgets-hold"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/budget/census.rs",
            anchor: "limit.covers_lost(lost)",
            replacement: "!PLANTED && ANCHOR",
        }],
    },
    Fault {
        name: "policies that cannot be listed, taken for none",
        promise: Some(11),
        found_by: Seeds { with: "any", checks: &["unknown-is-not-empty", "budgets-hold"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/budget/queue.rs",
            anchor: "timer.require_current(view.policies())?;",
            replacement: "if !PLANTED { ANCHOR }",
        }],
    },
    Fault {
        name: "a pod left to an eviction webhook that is unreachable",
        promise: Some(12),
        found_by: Seeds { with: "any", checks: &["deadlines-are-kept"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/drain/removal.rs",
            anchor: "let is_denied = attempt.was_refused(Refusal::Denied)",
            replacement: "ANCHOR || PLANTED && attempt.outcome.refusal().is_none()",
        }],
    },
    Fault {
        name: "a group raised faster than its autoscaler reads it",
        promise: Some(5),
        found_by: Seeds { with: "rollout", checks: &["rollouts-keep-their-limits"] },
        edits: &[Edit {
            file: "davit-core/src/jobs/rollout/group/size.rs",
            anchor: "if !group.is_autoscaled || wanted == 0 {",
            replacement: "if PLANTED || !group.is_autoscaled || wanted == 0 {",
        }],
    },
    Fault {
        name: "a count put back, and its field kept",
        promise: Some(13),
        found_by: Seeds { with: "surges", checks: &["undoing-leaves-no-trace"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/drain/surge/target.rs",
            anchor: "is_ours && self.scale.is_owed_back()",
            replacement: "!PLANTED && ANCHOR",
        }],
    },
    Fault {
        name: "a status written again at every plan",
        promise: Some(9),
        found_by: Seeds { with: "any", checks: &["it-settles"] },
        edits: &[Edit {
            file: "davit-core/src/disruption/budget/wait.rs",
            anchor: "let since = record.status.queue.as_ref()",
            replacement: "if PLANTED { message += &whole_seconds(situation.now).to_string(); \
            plan.timer.set(situation.now + jiff::SignedDuration::from_secs(5)); } ANCHOR",
        }],
    },
];

//! What would behave differently from NTH under these settings. `docs/how-to/switch-from-nth.md` has the main ones.

use super::{given::Given, translate::Native};

/// One sentence for each difference that these settings would meet.
pub fn differences(native: &Native, given: &Given) -> Vec<&'static str> {
    let is_queue = native.is_queue_mode;
    let on = |name| given.is_on(name);
    let drains = !on("cordon-only");
    let all = [
        (
            true,
            "davit needs its CRD, stores each notice as a NodeDisruption, and sets conditions and an annotation on the Node.",
        ),
        (
            true,
            "A node returns to service when its machine comes back or its event is cancelled. Only davit's own marks are lifted.",
        ),
        (true, "The log has davit's own lines."),
        (
            drains,
            "A drain that outlasts node-termination-grace-period is reported as failed once, and goes on.",
        ),
        (drains, "A pod's grace is cut to the time that its machine has left, and is never 0."),
        (drains, "Critical pods leave after the others, and davit's own pod leaves last."),
        (
            drains && !on("ignore-daemon-sets"),
            "A DaemonSet's pod blocks the drain, but the other pods still leave.",
        ),
        (
            drains && !on("delete-local-data"),
            "A pod with an emptyDir volume blocks the drain, but the other pods still leave.",
        ),
        (
            on("dry-run"),
            "A dry run writes nothing: it deletes no message, completes no hook and posts no webhook.",
        ),
        (
            is_queue && on("dry-run"),
            "A dry run hides no message from NTH, and misses those that NTH takes first. To see them all, give it --dry-run-queue-url.",
        ),
        (
            is_queue,
            "A message is deleted as soon as its record is stored, and one that matches no node after 3 minutes.",
        ),
        (
            is_queue,
            "Capacity reservation warnings are drained, and so is every instance of an AWS Health event.",
        ),
        (is_queue, "Nodes are found by spec.providerID, and all of them drain at once."),
        (is_queue, "One replica leads, and the others stand by."),
        (
            is_queue && on("check-tag-before-draining"),
            "While EC2 cannot be asked for its tags, a node of this cluster is still drained for a notice that cannot wait.",
        ),
        (
            is_queue && on("delete-sqs-msg-if-node-not-found"),
            "The hook of an instance with no Node is completed only if the instance has the managed tag.",
        ),
        (
            is_queue && given.number("complete-lifecycle-action-delay-seconds") > Some(0),
            "Only terminate hooks are delayed.",
        ),
        (
            is_queue && drains && on("enable-out-of-service-taint"),
            "The out-of-service taint waits until the queue says that the instance is terminated, and the Node is not Ready.",
        ),
        (!is_queue && on("enable-out-of-service-taint"), "The out-of-service taint is never set."),
        (!is_queue, "A system-maintenance event is marked like any other maintenance."),
        (
            !on("taint-node"),
            "The fence is a bare cordon. If another writer removes the davit.dev/fence annotation, the cordon counts as theirs.",
        ),
        (!is_queue, "A spot notice starts the drain at once, whatever node-termination-grace-period is."),
        (
            given.text("webhook-url").is_some(),
            "The webhook is posted once for each drain, when that ends, and is retried. Its default body is valid JSON.",
        ),
        (
            on("emit-kubernetes-events"),
            "Only evicted pods get a PodEviction Event. There is no MonitorError, CancelDrain or UncordonError, and no Event for a launch hook.",
        ),
        (
            on("enable-prometheus-server"),
            "davit's metrics are served beside NTH's, and Go's runtime metrics are not.",
        ),
        (on("enable-probes-server"), "The probe fails if davit's control loop has stopped."),
    ];
    all.into_iter().filter_map(|(applies, text)| applies.then_some(text)).collect()
}

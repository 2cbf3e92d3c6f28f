//! VerticalPodAutoscalerCheckpoints, in upstream's `v3` format:
//! <https://github.com/kubernetes/autoscaler/blob/master/vertical-pod-autoscaler/pkg/recommender/model/aggregate_container_state.go>

use std::collections::BTreeMap;

use davit_core::{
    jobs::vpa::{Checkpoint, LAST_BUCKET, Snapshot, StoredHistogram},
    kernel::Uid,
};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::kernel::{kind::Kind, lenient, metadata::Wire, reply::one_line};

const VERSION: &str = "v3";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    version: String,
    last_update_time: Option<Timestamp>,
    first_sample_start: Option<Timestamp>,
    last_sample_start: Option<Timestamp>,
    total_samples_count: u64,
    cpu_histogram: Histogram,
    memory_histogram: Histogram,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Histogram {
    reference_timestamp: Option<Timestamp>,
    total_weight: f64,
    bucket_weights: Option<BTreeMap<String, u32>>,
}

impl Histogram {
    fn checked(self) -> Result<StoredHistogram, String> {
        let weight = |(bucket, weight): (String, u32)| {
            let index = bucket.parse().ok().filter(|index| *index <= LAST_BUCKET);
            Ok((
                index
                    .ok_or_else(|| format!("it has a bucket {bucket:?}, and there are 0 to {LAST_BUCKET}"))?,
                weight,
            ))
        };
        let weights = self.bucket_weights.into_iter().flatten().map(weight).collect::<Result<_, String>>()?;
        if self.total_weight >= 0.0 {
            Ok(StoredHistogram { reference: self.reference_timestamp, total: self.total_weight, weights })
        } else {
            Err("it has a negative totalWeight".into())
        }
    }
}

impl Kind for Checkpoint {
    const API: &'static str = "/apis/autoscaling.k8s.io/v1";
    const PLURAL: &'static str = "verticalpodautoscalercheckpoints";
    const IS_OPTIONAL: bool = true;
    const ABSENCE: Option<&'static str> = Some(
        "The CRD verticalpodautoscalercheckpoints.autoscaling.k8s.io is not installed; davit waits for it, and recommends nothing.",
    );

    fn decode(json: &str) -> serde_json::Result<Self> {
        let Wire::<Value, Value> { metadata, spec, status } = lenient::read(json)?;
        let (meta, name) = (metadata.meta(), |field: &str| spec[field].as_str().unwrap_or_default().into());
        let annotations = metadata.annotations.unwrap_or_default();
        let windows = annotations.memory_windows.and_then(|it| lenient::note::<BTreeMap<Uid, _>>(&it));
        let peaks = annotations.memory_peaks.and_then(|it| lenient::note(&it));
        let snapshot = || {
            let status = Option::<Status>::deserialize(&status)
                .map_err(|error| error.to_string())?
                .unwrap_or_default();
            if status.version != VERSION {
                return Err(format!("its version is {:?}, and not {VERSION}", status.version));
            }
            Ok(Snapshot {
                updated_at: status.last_update_time.unwrap_or_default(),
                span: status.first_sample_start.zip(status.last_sample_start),
                samples: status.total_samples_count,
                cpu: status.cpu_histogram.checked()?,
                memory: status.memory_histogram.checked()?,
                windows: windows.into_iter().flatten().collect(),
                peaks: peaks.unwrap_or_default(),
            })
        };
        let state = snapshot().map_err(|error: String| one_line(&error));
        Ok(Self { meta, vpa: name("vpaObjectName"), container: name("containerName"), state })
    }
}

/// The status that holds `new`, as a merge patch on `old`.
pub(super) fn checkpoint_status(old: &Snapshot, new: &Snapshot) -> Value {
    let histogram = |old: &StoredHistogram, new: &StoredHistogram| {
        let emptied = old.weights.iter().map(|(bucket, _)| (bucket.to_string(), Value::Null));
        let weights: Value = emptied
            .chain(new.weights.iter().map(|(bucket, weight)| (bucket.to_string(), json!(weight))))
            .collect();
        json!({"referenceTimestamp": new.reference, "totalWeight": new.total, "bucketWeights": weights})
    };
    let (first, last) = new.span.unzip();
    json!({
        "version": VERSION,
        "lastUpdateTime": new.updated_at,
        "firstSampleStart": first,
        "lastSampleStart": last,
        "totalSamplesCount": new.samples,
        "cpuHistogram": histogram(&old.cpu, &new.cpu),
        "memoryHistogram": histogram(&old.memory, &new.memory),
    })
}

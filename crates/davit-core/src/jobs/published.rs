//! The settings that a leader publishes on its Lease, so that the commands decide as it does.
//!
//! This is a stored format: `{"holder": "…", "settings": {"override-pdbs": true, …}}`. A setting goes by the name of
//! its flag, names are only added, and one that is missing or unreadable has its default. Anyone who may read Leases
//! can read it, so it holds no secret, no URL and no free text.
//!
//! One function, [`each_setting`], both writes and reads. It takes every struct apart with no `..`, so a new
//! setting does not compile until it is published or passed over.

use jiff::SignedDuration;
use serde_json::{Map, Value, json};

use super::{
    Settings,
    guard::GuardSettings,
    health::{HealthMode, HealthSettings},
    karpenter::KarpenterMode,
    rollout::RolloutSettings,
    vpa::{ResizeSettings, VpaScope, VpaSettings},
};
use crate::{
    disruption::{CauseSettings, DisruptionSettings, DrainSettings, FenceSettings, HookSettings},
    kernel::{Key, Name, Requirement, Selector},
};

impl Settings {
    /// What the leader whose name in the Lease is `holder` publishes.
    pub fn publish(&self, holder: &str) -> String {
        let mut fields = Fields { values: Map::new(), is_reading: false };
        each_setting(&mut self.clone(), &mut fields);
        json!({"holder": holder, "settings": fields.values}).to_string()
    }

    /// The settings that `holder` has published in `text`. An older davit that takes the Lease over leaves the text
    /// in place, so that of any other holder counts for nothing.
    pub fn published(text: &str, holder: &str) -> Option<Self> {
        let mut stored: Map<String, Value> = serde_json::from_str(text).ok()?;
        if stored.get("holder")? != holder {
            return None;
        }
        let Value::Object(values) = stored.remove("settings")? else { return None };
        let mut settings = Self::default();
        each_setting(&mut settings, &mut Fields { values, is_reading: true });
        Some(settings)
    }
}

/// Names each setting that a command's answer may depend on. A `_` marks one that no command needs.
fn each_setting(settings: &mut Settings, fields: &mut Fields) {
    let Settings { disruption, notices: _, karpenter, health, rollout, vpa, guard, nth_names } = settings;
    each_shared_setting(disruption, fields);
    let modes =
        [("off", KarpenterMode::Off), ("assist", KarpenterMode::Assist), ("replace", KarpenterMode::Replace)];
    fields.choice("karpenter", karpenter, &modes);
    fields.one("nth-names", nth_names);
    let RolloutSettings { is_on, job_namespace } = rollout;
    fields.one("rollouts", is_on);
    fields.one("job-namespace", job_namespace);
    let GuardSettings { is_on } = guard;
    fields.one("guard-evictions", is_on);
    // No command foretells when a node will be found silent, or tainted.
    let HealthSettings {
        mode,
        grace: _,
        startup_grace: _,
        eviction_rate: _,
        secondary_eviction_rate: _,
        large_zone_size: _,
        unhealthy_zone_share: _,
        keeps_pods_ready_in_full_disruption: _,
    } = health;
    let modes = [("off", HealthMode::Off), ("assist", HealthMode::Assist), ("replace", HealthMode::Replace)];
    fields.choice("node-health", mode, &modes);
    // The commands read recommendations from the VPAs, whoever has made them.
    let VpaSettings { resize, recommend: _, namespace_vpas: _, admission: _, scope, is_sizing_only } = vpa;
    let VpaScope { only, ignored } = scope;
    fields.one("vpa-object-namespace", only);
    fields.one("ignored-vpa-object-namespaces", ignored);
    fields.one("sizing-only", is_sizing_only);
    let mut resizes = resize.is_some();
    fields.one("resize", &mut resizes);
    if resizes {
        each_resize_setting(resize.get_or_insert_default(), fields);
    }
}

fn each_shared_setting(settings: &mut DisruptionSettings, fields: &mut Fields) {
    let DisruptionSettings {
        node_selector,
        heeds_policies,
        ledger,
        causes,
        fence,
        drain,
        room: _,
        gates: _,
        hooks,
        events: _,
    } = settings;
    fields.one("node-selector", node_selector);
    fields.one("policies", heeds_policies);
    fields.one("ledger", ledger);

    let CauseSettings { drain_on_rebalance, cordon_on_rebalance, cordon_only, maintenance_lead_time } =
        causes;
    fields.one("enable-rebalance-draining", drain_on_rebalance);
    fields.one("cordon-on-rebalance", cordon_on_rebalance);
    fields.one("cordon-only", cordon_only);
    fields.one("maintenance-lead-time", maintenance_lead_time);

    let FenceSettings { exclude_from_load_balancers, taint_node, taint_effect, out_of_service_taint: _ } =
        fence;
    fields.one("exclude-from-load-balancers", exclude_from_load_balancers);
    fields.one("taint-node", taint_node);
    let effects = ["NoSchedule", "PreferNoSchedule", "NoExecute"].map(|effect| (effect, effect));
    fields.choice("taint-effect", taint_effect, &effects);

    let DrainSettings {
        overrides_pdbs,
        own_pod,
        pod_grace,
        node_grace: _,
        ignores_daemon_sets,
        deletes_local_data,
        surges,
    } = drain;
    fields.one("override-pdbs", overrides_pdbs);
    fields.one("pod", own_pod);
    fields.one("pod-termination-grace-period", pod_grace);
    fields.one("ignore-daemon-sets", ignores_daemon_sets);
    fields.one("delete-local-data", deletes_local_data);
    fields.one("surge", surges);

    // Whether a hook is kept alive decides whether its drain has time for a surge.
    let HookSettings {
        heartbeat_interval: _,
        heartbeat_until,
        completion_delay: _,
        timeout_is_deadline: _,
        names: _,
        completes_without_node: _,
    } = hooks;
    fields.one("heartbeat-until", heartbeat_until);
}

fn each_resize_setting(settings: &mut ResizeSettings, fields: &mut Fields) {
    let ResizeSettings {
        min_replicas,
        tolerance,
        lifetime,
        threshold,
        oom_threshold,
        deferred_timeout,
        in_progress_timeout,
        shrink_soak,
        admission,
        rate,
        burst,
    } = settings;
    fields.one("min-replicas", min_replicas);
    fields.one("eviction-tolerance", tolerance);
    fields.one("in-recommendation-bounds-eviction-lifetime-threshold", lifetime);
    fields.one("pod-update-threshold", threshold);
    fields.one("evict-after-oom-threshold", oom_threshold);
    fields.one("in-place-deferred-timeout", deferred_timeout);
    fields.one("in-place-in-progress-timeout", in_progress_timeout);
    fields.one("shrink-soak-time", shrink_soak);
    fields.one("admission-controller-status", admission);
    fields.one("eviction-rate-limit", rate);
    fields.one("eviction-rate-burst", burst);
}

/// The published values by name, on their way out of the settings or into them.
struct Fields {
    values: Map<String, Value>,
    is_reading: bool,
}

impl Fields {
    fn one<T: Stored>(&mut self, name: &str, setting: &mut T) {
        if !self.is_reading {
            self.values.insert(name.into(), setting.store());
        } else if let Some(value) = self.values.get(name).and_then(T::load) {
            *setting = value;
        }
    }

    /// A setting that is one of a few, each stored as its word.
    fn choice<T: Copy + PartialEq>(&mut self, name: &str, setting: &mut T, choices: &[(&str, T)]) {
        let mut word =
            choices.iter().find(|(_, choice)| choice == setting).map(|(word, _)| Name::from(*word));
        self.one(name, &mut word);
        if let Some((_, choice)) = choices.iter().find(|(known, _)| word.as_deref() == Some(known)) {
            *setting = *choice;
        }
    }
}

/// A type of setting, and its JSON.
trait Stored: Sized {
    fn store(&self) -> Value;
    fn load(value: &Value) -> Option<Self>;
}

macro_rules! stored_by_serde {
    ($($kind:ty),*) => {$(
        impl Stored for $kind {
            fn store(&self) -> Value {
                json!(self)
            }

            fn load(value: &Value) -> Option<Self> {
                serde::Deserialize::deserialize(value).ok()
            }
        }
    )*};
}

stored_by_serde!(bool, u32, i32, f64, Name, Vec<Name>, SignedDuration);

impl<T: Stored> Stored for Option<T> {
    fn store(&self) -> Value {
        self.as_ref().map_or(Value::Null, T::store)
    }

    fn load(value: &Value) -> Option<Self> {
        if value.is_null() { Some(None) } else { T::load(value).map(Some) }
    }
}

impl Stored for Key {
    fn store(&self) -> Value {
        self.to_string().into()
    }

    fn load(value: &Value) -> Option<Self> {
        value.as_str().map(Self::parse)
    }
}

/// A Lease, and how long a renewal of it counts.
impl Stored for (Key, SignedDuration) {
    fn store(&self) -> Value {
        json!({"lease": self.0.store(), "timeout": self.1.store()})
    }

    fn load(value: &Value) -> Option<Self> {
        Stored::load(&value["lease"]).zip(Stored::load(&value["timeout"]))
    }
}

/// In kubectl's syntax, as the flag takes it.
impl Stored for Selector {
    fn store(&self) -> Value {
        let term = |requirement: &Requirement| match requirement {
            Requirement::In(key, values) => format!("{key} in ({})", values.join(",")),
            Requirement::NotIn(key, values) => format!("{key} notin ({})", values.join(",")),
            Requirement::Exists(key) => key.clone(),
            Requirement::Absent(key) => format!("!{key}"),
            Requirement::Greater(key, bound) => format!("{key}>{bound}"),
            Requirement::Less(key, bound) => format!("{key}<{bound}"),
        };
        self.0.iter().map(term).collect::<Vec<_>>().join(",").into()
    }

    fn load(value: &Value) -> Option<Self> {
        value.as_str()?.parse().ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernel::time::seconds;

    /// Every published setting, and none at its default. A release must go on reading this.
    const STORED: &str = r#"{"holder": "davit-0", "settings": {
        "node-selector": "pool in (a,b),zone notin (),gpu,!spot", "policies": false, "ledger": "ops/blue-ledger",
        "enable-rebalance-draining": true, "cordon-on-rebalance": true, "cordon-only": true,
        "maintenance-lead-time": "PT2H", "exclude-from-load-balancers": false, "taint-node": false,
        "taint-effect": "NoExecute", "override-pdbs": false, "pod": "ops/davit-0",
        "pod-termination-grace-period": "PT1.5S", "ignore-daemon-sets": false, "delete-local-data": false,
        "surge": true, "heartbeat-until": "PT0S", "karpenter": "replace", "nth-names": true, "rollouts": true,
        "node-health": "assist", "vpa-object-namespace": "shop", "ignored-vpa-object-namespaces": ["lab"],
        "sizing-only": true, "resize": true, "min-replicas": 1, "eviction-tolerance": 0.25,
        "in-recommendation-bounds-eviction-lifetime-threshold": "PT1H", "pod-update-threshold": 0.5,
        "evict-after-oom-threshold": "PT1M", "shrink-soak-time": "PT4M", "in-place-deferred-timeout": "PT2M",
        "in-place-in-progress-timeout": "PT3M", "admission-controller-status": {"lease": "a/b", "timeout": "PT5S"},
        "eviction-rate-limit": 0.0, "eviction-rate-burst": 7, "guard-evictions": true
    }}"#;

    fn values(text: &str) -> Map<String, Value> {
        text.parse::<Value>().unwrap()["settings"].as_object().unwrap().clone()
    }

    #[test]
    fn what_a_release_has_published_is_read_and_written_again_unchanged() {
        let settings = Settings::published(STORED, "davit-0").unwrap();
        assert_eq!(settings.disruption.causes.maintenance_lead_time, seconds(7200));
        assert_eq!((settings.karpenter, settings.health.mode), (KarpenterMode::Replace, HealthMode::Assist));
        assert_eq!(settings.vpa.resize.as_ref().map(|resize| resize.burst), Some(7));
        let (again, defaults) = (values(&settings.publish("x")), values(&Settings::default().publish("x")));
        for (name, value) in values(STORED) {
            assert_eq!(again.get(&name), Some(&value), "{name}");
            assert_ne!(defaults.get(&name), Some(&value), "{name} is at its default, which proves nothing");
        }
    }

    #[test]
    fn a_setting_that_is_missing_unreadable_or_unheard_of_costs_no_other() {
        let text = r#"{"holder": "a", "new": 1, "settings": {
            "surge": true, "override-pdbs": "no", "karpenter": "later", "node-selector": "(", "later": [{}]}}"#;
        let mut wanted = Settings::default();
        wanted.disruption.drain.surges = true;
        assert_eq!(format!("{:?}", Settings::published(text, "a")), format!("{:?}", Some(wanted)));
    }

    #[test]
    fn only_the_holders_own_settings_count() {
        assert!(Settings::published(STORED, "an-older-davit").is_none());
        for text in ["", "[]", "{}", r#"{"holder": "a"}"#, r#"{"holder": "a", "settings": 3}"#] {
            assert!(Settings::published(text, "a").is_none(), "{text}");
        }
    }

    #[test]
    fn free_text_is_not_published() {
        let mut settings = Settings::default();
        settings.disruption.events.annotations.insert("token".into(), "hunter2".into());
        assert!(!settings.publish("a").contains("hunter2"));
    }

    #[test]
    fn every_selector_that_the_flag_takes_is_read_back_the_same() {
        let mut rng = fastrand::Rng::with_seed(1);
        let pieces = ["a", "b/c", "=", "!=", "!", "(", ")", ",", " in ", " notin "];
        for _ in 0..20_000 {
            let text: String = (0..rng.u8(0..8)).filter_map(|_| rng.choice(pieces)).collect();
            if let Ok(selector) = text.parse::<Selector>() {
                assert_eq!(Selector::load(&selector.store()), Some(selector), "{text:?}");
            }
        }
    }
}

//! What the controller does whatever its jobs: connecting, leading, restarting, reporting and surviving bad input.

mod bad_input;
mod dry_run;
mod flow_control;
mod kubeconfig;
mod leadership;
mod odd_input;
mod restart;
mod telemetry;
mod unknown_kinds;

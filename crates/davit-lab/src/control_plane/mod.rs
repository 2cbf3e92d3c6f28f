//! A real etcd, kube-apiserver, kube-controller-manager and kube-scheduler, and the means to write to and watch them.
//!
//! The lab's etcd has no authentication, so other users of the same machine can reach it. Keep nothing of value in a
//! lab cluster.

pub mod api;
pub mod availability;
pub mod cluster;
pub mod object;
pub mod proxy;
pub mod watch;
pub mod workload;

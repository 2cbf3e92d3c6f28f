//! What runs a scenario: the state, the network, the clock, the faults, the trace and the runner.

pub mod check;
pub mod coverage;
pub mod davit;
pub mod faults;
pub mod lasting_faults;
pub mod network;
pub mod processes;
pub mod rules;
pub mod run;
pub mod state;
pub mod sweep;
pub mod trace;
pub mod watch;

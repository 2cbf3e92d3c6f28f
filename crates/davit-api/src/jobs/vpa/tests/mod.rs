//! Tests of how VPAs, their checkpoints and AdmissionReviews are read.

mod review;
mod spec;

//! Tests of how VPAs, their checkpoints and AdmissionReviews are read.

mod marks;
mod review;
mod spec;

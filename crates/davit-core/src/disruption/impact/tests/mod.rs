//! Tests of what is kept about the apps.

mod totals;

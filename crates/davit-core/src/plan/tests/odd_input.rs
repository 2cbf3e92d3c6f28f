//! Odd or large input hides no object and stops nothing.

//! What davit writes to a node, and what it leaves behind.

pub mod rights;
pub mod traces;
pub mod whole;

//! Deadlines are kept, and drains end, whatever fails around them.

mod odd_input;
mod unknown_kinds;

//! What davit is built from. The rules are in `deny.toml`.

use davit_lab::tools::{CARGO_DENY, CARGO_MACHETE, Tool};

fn passes(tool: Tool, arguments: &[&str]) {
    let mut command = tool.command().unwrap();
    // With `CARGO` set, cargo-machete would take itself for a subcommand of cargo's.
    command.env_remove("CARGO").current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/.."));
    let output = command.args(arguments).output().unwrap();
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

#[test]
fn every_licence_is_allowed_and_no_crate_is_there_twice_without_a_reason() {
    passes(CARGO_DENY, &["--locked", "check", "--deny=warnings", "licenses", "bans"]);
}

#[test]
fn no_dependency_is_unused() {
    passes(CARGO_MACHETE, &[]);
}

//! aws-node-termination-handler's flags, from the table that `davit nth` reads them with.

use super::markdown::{self, code};
use crate::nth::{
    SPELLING,
    table::{FLAGS, Fate, Flag, Scope},
};

pub fn page() -> String {
    format!(
        "\nA flag wins over its variable, and each mode ignores the other's flags. \
         `davit nth --print-native` shows what your own settings become.\n\n{SPELLING}\n{}",
        markdown::table(&["Flag", "Variable", "Default", "Mode", "In davit"], FLAGS.iter().map(row))
    )
}

fn row(flag: &Flag) -> Vec<String> {
    let mode = match flag.scope {
        Scope::Both => "Both",
        Scope::Queue => "Queue",
        Scope::Imds => "IMDS",
    };
    let fate = match flag.fate {
        Fate::Kept => "The flag of the same name".into(),
        Fate::Translated => "Translated into davit's flags".into(),
        Fate::Deprecated(name) => {
            format!("An old name of `--{name}`, which counts only when that is not given")
        }
        Fate::Unused(reason) => format!("No effect, because {reason}"),
    };
    let name = format!("--{}", flag.name);
    vec![code(&name), code(&flag.variable()), code(&flag.default.to_string()), mode.into(), fate]
}

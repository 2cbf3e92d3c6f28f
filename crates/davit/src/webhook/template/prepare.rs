//! One pass over a parsed template, for what Go knows from types and the engine does not: which functions, variables
//! and fields exist, and that a time has methods.

use anyhow::{Error, Result, anyhow};
use gotmpl::{
    FuncMap, Value,
    parse::{BranchNode, CommandNode, Expr, ListNode, Node, Parser, PipeNode, Pos, SmolStr},
};

use super::{NAME, time};

const BUILT_IN: [&str; 19] = [
    "and", "call", "eq", "ge", "gt", "html", "index", "js", "le", "len", "lt", "ne", "not", "or", "print",
    "printf", "println", "slice", "urlquery",
];

/// What a template is checked against.
pub struct Preparer<'a> {
    pub source: &'a str,
    pub functions: &'a FuncMap,
    pub fields: &'a Value,
}

#[derive(Clone)]
struct Scope {
    /// Whether `.` and `$` are known to be the notification.
    dot_is_root: bool,
    dollar_is_root: bool,
    variables: Vec<SmolStr>,
}

impl Preparer<'_> {
    /// Checks that every block has exactly one `{{end}}`. The engine lets one be missing, and silently stops at one
    /// too many.
    pub fn check_balance(&self) -> Result<()> {
        if is_balanced(self.source) {
            return Ok(());
        }
        let mut actions = self.source.rmatch_indices("{{").map(|(offset, _)| offset);
        let offset = actions.find(|offset| is_balanced(&self.source[..*offset])).unwrap_or_default();
        let line = self.source[..offset].matches('\n').count() + 1;
        Err(self.error(Pos::new(offset, line), "this has no {{end}}, or ends nothing".into()))
    }

    /// Checks the names in a tree, and rewrites its calls of methods. Only in the main tree is `.` known to be the
    /// notification.
    pub fn prepare(&self, tree: &mut ListNode, is_main: bool) -> Result<()> {
        self.list(tree, Scope { dot_is_root: is_main, dollar_is_root: is_main, variables: vec!["$".into()] })
    }

    fn list(&self, list: &mut ListNode, mut scope: Scope) -> Result<()> {
        for node in &mut list.nodes {
            match node {
                Node::Action(action) => self.pipe(&mut action.pipe, &mut scope)?,
                Node::If(branch) => self.branch(branch, scope.clone(), true)?,
                Node::Range(branch) | Node::With(branch) => self.branch(branch, scope.clone(), false)?,
                Node::Template(call) => {
                    if let Some(pipe) = &mut call.pipe {
                        self.pipe(pipe, &mut scope)?;
                    }
                }
                Node::List(list) => self.list(list, scope.clone())?,
                Node::Text(_) | Node::Define(_) | Node::Break(_) | Node::Continue(_) => {}
            }
        }
        Ok(())
    }

    fn branch(&self, branch: &mut BranchNode, mut scope: Scope, keeps_dot: bool) -> Result<()> {
        self.pipe(&mut branch.pipe, &mut scope)?;
        self.list(&mut branch.body, Scope { dot_is_root: scope.dot_is_root && keeps_dot, ..scope.clone() })?;
        branch.else_body.as_mut().map_or(Ok(()), |body| self.list(body, scope))
    }

    fn pipe(&self, pipe: &mut PipeNode, scope: &mut Scope) -> Result<()> {
        for command in &mut pipe.commands {
            command.args.iter_mut().try_for_each(|argument| self.expression(argument, scope))?;
            call_methods(command);
        }
        scope.variables.extend(pipe.decl.iter().cloned());
        Ok(())
    }

    fn expression(&self, expression: &mut Expr, scope: &mut Scope) -> Result<()> {
        match expression {
            Expr::Identifier(at, name)
                if !BUILT_IN.contains(&name.as_str()) && !self.functions.contains_key(name.as_str()) =>
            {
                Err(self.error(*at, format!("function {:?} not defined", name.as_str())))
            }
            Expr::Variable(at, name, _) if !scope.variables.contains(name) => {
                Err(self.error(*at, format!("undefined variable {:?}", name.as_str())))
            }
            Expr::Variable(at, name, path) if name.as_str() == "$" && scope.dollar_is_root => {
                self.field(*at, path)
            }
            Expr::Field(at, path) if scope.dot_is_root => self.field(*at, path),
            Expr::Pipe(_, pipe) => self.pipe(pipe, scope),
            Expr::Chain(_, inner, _) => self.expression(inner, scope),
            _ => Ok(()),
        }
    }

    fn field(&self, at: Pos, path: &[SmolStr]) -> Result<()> {
        match path.first().filter(|name| self.fields.field(name).is_none()) {
            Some(name) => Err(self.error(at, format!("there is no field {name}"))),
            None => Ok(()),
        }
    }

    fn error(&self, at: Pos, message: String) -> Error {
        let before = self.source.get(..at.offset).unwrap_or_default();
        let column = before.rsplit('\n').next().unwrap_or_default().chars().count() + 1;
        anyhow!("template: {NAME}:{}:{column}: {message}", at.line)
    }
}

/// Whether an action that is added at the end lands outside every block.
fn is_balanced(source: &str) -> bool {
    let probed = format!("{source} {{{{0}}}}");
    Parser::new(&probed, "{{", "}}").and_then(Parser::parse).is_ok_and(
        |(tree, _)| matches!(tree.nodes.last(), Some(Node::Action(last)) if last.pos.offset > source.len()),
    )
}

/// Turns `.StartTime.Format "15:04"` into `time.Format .StartTime "15:04"`. No template can spell that name itself.
fn call_methods(command: &mut CommandNode) {
    for index in (0..command.args.len()).rev() {
        let pos = command.args[index].pos();
        let Some(method) = take_method(&mut command.args[index]) else { continue };
        let function = Expr::Identifier(pos, time::function_name(&method).into());
        let mut call = CommandNode { pos, args: vec![function, command.args[index].clone()] };
        call_methods(&mut call);
        if index == 0 {
            command.args.splice(..1, call.args);
        } else {
            let pipe = PipeNode { pos, decl: Vec::new(), commands: vec![call], is_assign: false };
            command.args[index] = Expr::Pipe(pos, pipe);
        }
    }
}

fn take_method(expression: &mut Expr) -> Option<SmolStr> {
    let (Expr::Field(_, path) | Expr::Variable(_, _, path) | Expr::Chain(_, _, path)) = expression else {
        return None;
    };
    let is_label = path.iter().any(|name| name.as_str() == "NodeLabels");
    path.pop_if(|name| !is_label && time::METHODS.contains(&name.as_str()))
}
